"""The pipeline from the sources of one data set to validated DataFrames."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lbsn_pyg.data import Ids
from lbsn_pyg.data.checkins import find_duplicates
from lbsn_pyg.data.tables import POI_COLUMNS, concatenate_tables
from lbsn_pyg.data.zones import PoiTables
from lbsn_pyg.errors import warn
from lbsn_pyg.io.cells.edge_list import load_edge_list
from lbsn_pyg.io.cells.input_file import InputFile
from lbsn_pyg.io.cells.load import load_table
from lbsn_pyg.io.cells.table import Column
from lbsn_pyg.io.context import ReadContext
from lbsn_pyg.io.discovery import CHECKIN_PARTS, discover_sources
from lbsn_pyg.io.formats import POI_LAYOUTS
from lbsn_pyg.io.formats.adapters import strip_utc_suffix
from lbsn_pyg.io.parsers.scalars import parse_ids
from lbsn_pyg.io.table_schema import CHECKINS, FRIENDS, POIS, TableSchema
from lbsn_pyg.io.values.checkins import ParsedColumns, parse_checkin_columns, parse_poi_columns
from lbsn_pyg.io.values.table_parser import TableParser


class DatasetReader:
    """Reads the check-ins, friendships and POIs of one data set, and cross-checks their ids.

    Args:
        context: The options of the call.
        checkins, friends, pois, format: As for `lbsn_pyg.read`.

    Attributes:
        format: The detected or stated format.
        sources: The sources of `checkins`, `validation`, `test`, `friends` and `pois`.
    """

    def __init__(
        self,
        context: ReadContext,
        checkins: Any,
        friends: Any = None,
        pois: Any = None,
        format: str | None = None,
    ) -> None:
        self.context = context
        self.format, self.sources = discover_sources(context, checkins, friends, pois, format)
        context.report.format = self.format.name
        if context.utc is None and self.format.is_utc:
            context.settings["utc"] = True
        if self.format.has_false_utc_suffix:
            files = [s for part in self.sources.values() for s in part if isinstance(s, InputFile)]
            context.unused_options.discard("utc")
            if context.utc is None and self.format.has_false_utc_suffix(files):
                context.settings.setdefault("utc", False)

    def read_tables(self) -> tuple[pd.DataFrame | None, pd.DataFrame | None, pd.DataFrame | None]:
        """Return the check-ins, the friendships and the POIs. An absent table is None.

        If the data set has a split, the check-ins have a `part` column that indexes
        `CHECKIN_PARTS`.
        """
        base = self.context.base
        poi_parsers = [self.create_parser(source, POIS) for source in self.sources["pois"]]
        pois = self._read_pois(poi_parsers)
        poi_tables = [] if pois is None else [(Ids(pd.Index(np.asarray(pois["poi"]))), pois)]
        checkins = self._read_checkins(poi_tables)
        user_ids, poi_ids = ([base.user_ids], [base.poi_ids]) if base else ([], [])
        if checkins is not None:
            user_ids.insert(0, Ids(checkins["user"].cat.categories))
            poi_ids.insert(0, Ids(checkins["poi"].cat.categories))
        for known_ids in poi_ids if poi_tables else ():
            poi_parsers[0].check_id_spelling(poi_tables[0][0].values, known_ids)
        friends = self._read_friends(user_ids)
        self.context.report.tables.sort(key=lambda table: table.kind == POIS.name)
        self.context.check_options_used()
        return checkins, friends, pois

    def create_parser(
        self, source: Any, schema: TableSchema, user_ids: Ids | None = None, user: Any = None
    ) -> TableParser:
        """Load the cells of `source` and assign its columns to the roles of `schema`.

        Args:
            source, schema: The table and its schema.
            user_ids: The known users. Required for a friends table, and only for that.
            user: The user of all rows, if the table has no `user` column.
        """
        format, schema = self.format, self.context.configure_schema(schema, self.format.columns)
        table = format.load(source, schema) if isinstance(source, InputFile) else None
        if table is None and user_ids is not None:
            table = load_edge_list(source, schema, user_ids, format.name == "yelp")
        elif table is None:
            layouts = POI_LAYOUTS if schema.name == POIS.name else filter(None, [format.layout])
            header_schema = schema if user is None else replace(schema, required_roles=("poi",))
            table = load_table(source, header_schema, list(layouts))
        if user is not None and table.columns and "user" not in schema.find_candidates(table.names):
            table.columns.append(Column("user", [user] * table.row_count))
        self.context.close_source(source)
        if format.has_false_utc_suffix and self.context.settings.get("utc") is False:
            table = strip_utc_suffix(table)
        return TableParser(format.repair(table), schema, self.context)

    def _read_pois(self, parsers: list[TableParser]) -> pd.DataFrame | None:
        """Return one row per POI. Conflicting values resolve to the maximum, in any row order."""
        if not parsers:
            return None
        pois = concatenate_tables(
            [_build_frame(parse_poi_columns(p, self.format), p) for p in parsers]
        )
        if len(pois) and list(pois) == ["poi"]:
            warn(
                f"{parsers[0].table.origin} changes nothing: it has none of the columns "
                f"{', '.join(POI_COLUMNS)}. Name them with --column (columns= in Python)."
            )
        if not pois["poi"].duplicated().any():
            return pois
        if "lat" in pois:
            located = pois.dropna(subset="lat").drop_duplicates(["poi", "lat", "lon"])["poi"]
            conflict_count = located[located.duplicated()].nunique()
            self.context.report.add_treatment(
                "POIs listed at several points, given one", conflict_count
            )
        pois = pois.astype({name: object for name in ("category", "name") if name in pois})
        ordered = pois.sort_values(list(pois.columns[1:]) or "poi")
        return ordered.groupby("poi", observed=True).last().reset_index()

    def _read_checkins(self, poi_tables: PoiTables) -> pd.DataFrame | None:
        """Return the check-ins of all parts, without duplicates."""
        frames = []
        for index, part in enumerate(CHECKIN_PARTS):
            for source in self.sources[part]:
                parser = self.create_parser(source, CHECKINS)
                frame = _build_frame(parse_checkin_columns(parser, self.format, poi_tables), parser)
                frames.append(frame.assign(part=np.int8(index)) if self.sources["test"] else frame)
        if not frames:
            return None
        checkins = concatenate_tables(frames)
        if "trajectory" in checkins:
            checkins["trajectory"] = checkins["trajectory"].astype("category")
        is_duplicate = find_duplicates(checkins)
        self.context.report.add_treatment("duplicate check-ins, dropped", is_duplicate.sum())
        return checkins[~is_duplicate] if is_duplicate.any() else checkins

    def _read_friends(self, user_ids: list[Ids]) -> pd.DataFrame | None:
        """Return the friendships without self-loops. `user_ids` are the sets of known users."""
        if not self.sources["friends"]:
            return None
        known_ids = Ids.of(*(ids.values for ids in user_ids)) if len(user_ids) > 1 else user_ids[0]
        frames = []
        for source in self.sources["friends"]:
            parser = self.create_parser(source, FRIENDS, known_ids)
            columns = {role: parser.parse_ids(role) for role in FRIENDS.required_roles}
            frames.append(_build_frame(columns, parser))
        friends = concatenate_tables(frames)
        listed_ids = Ids.of(friends["user"], friends["friend"])
        parser.check_id_spelling(listed_ids.values, known_ids)
        is_self_loop = listed_ids.rows(friends["user"]) == listed_ids.rows(friends["friend"])
        self.context.report.add_treatment("friendships with oneself, dropped", is_self_loop.sum())
        return friends[~is_self_loop]


def _build_frame(columns: ParsedColumns, parser: TableParser) -> pd.DataFrame:
    """Return the parsed `columns` without the bad rows, and add the table to the report."""
    parser.write_report()
    id_roles = parser.schema.required_roles
    frame = pd.DataFrame(
        columns | {role: columns[role].to_pandas() for role in id_roles}, copy=False
    )
    if parser.is_bad.any():
        frame = frame[~parser.is_bad]
        # The id of a skipped row, such as "Total", must not turn the integer ids into text.
        for role in id_roles if parser.table.is_file else ():
            ids, _ = parse_ids(Column("", frame[role].array), is_file=True)
            frame = frame.assign(**{role: ids.to_pandas()})
    if "sort_date" in frame:
        frame = frame.sort_values("sort_date", kind="stable").drop(columns="sort_date")
    return frame
