"""The optimizer step that all timed training code shares."""


def run_optimizer_step(optimizer, loss):
    """Backpropagate `loss`, update the parameters of `optimizer`, and clear their gradients."""
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def create_training_step(objective):
    """Return a function that runs one training step of the `Objective` on a given batch."""
    (optimizer,) = objective.optimizers()
    return lambda batch: run_optimizer_step(optimizer, objective(batch))
