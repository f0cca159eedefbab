"""Format measurements, and write them as Markdown tables."""

from pathlib import Path

BUILD_DIRECTORY = Path(__file__).parents[1] / "build"


def format_metric(value, sign=""):
    """Format `value` with four decimals and no leading zero. `sign` is a format sign option."""
    return f"{value:{sign}.4f}".replace("0.", ".", 1)


def format_difference(estimate):
    """Format the mean and the 95% confidence margin of an estimated difference."""
    return f"{format_metric(estimate.mean, '+')} ±{format_metric(estimate.margin)}"


def format_duration(seconds):
    """Format `seconds` in ms or s, with at least two significant digits from 0.1 ms on."""
    if seconds < 1:
        decimals = 2 if seconds < 0.001 else 1 if seconds < 0.01 else 0
        return f"{seconds * 1000:.{decimals}f} ms"
    return f"{seconds:.1f} s" if seconds < 20 else f"{seconds:.0f} s"


def format_size(num_bytes):
    """Format `num_bytes` in MB or GB."""
    return f"{num_bytes / 1e6:.1f} MB" if num_bytes < 1e8 else f"{num_bytes / 1e9:.2f} GB"


def format_speedup(baseline_seconds, seconds):
    """Format the ratio of `baseline_seconds` to `seconds`."""
    return f"{baseline_seconds / seconds:.1f}x"


def format_comparison(baseline_seconds, seconds):
    """Format `seconds`, followed by its speedup over `baseline_seconds`."""
    return f"{format_duration(seconds)} ({format_speedup(baseline_seconds, seconds)})"


def write_tables(title, tables, relative_path):
    """Print `tables` as Markdown, and save them at `relative_path` in `BUILD_DIRECTORY`."""
    blocks = (table.fillna("").to_markdown(disable_numparse=True) for table in tables)
    text = "\n\n".join([f"## {title}", *blocks]) + "\n"
    print(text, flush=True)
    path = BUILD_DIRECTORY / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
