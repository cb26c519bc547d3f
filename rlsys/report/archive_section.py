"""What a report says of an archive: where exploring has been, and what it has seen done."""

import numpy as np

from rlsys.exploring.archive import Archive
from rlsys.report.blocks import Block, Facts, PageSection, Plots, TableBlock, Text
from rlsys.report.plots import Map

_MOST_AREAS = 24


def archive_section(name: str, archive: Archive) -> PageSection:
    facts: dict[str, object] = {"cells": archive.cells, "areas": archive.areas}
    if deed := archive.default_deed:
        facts["best return"] = archive.deeds[deed].score
    blocks: list[Block] = [Facts(facts)]
    if archive.deeds:
        rows = [(deed, path.length, path.score) for deed, path in archive.by_length()]
        blocks.append(TableBlock(("deed", "steps from the start", "return"), rows))
    x, y, area = archive.places[:, :3].T
    if np.ptp(x) or np.ptp(y):
        bounds = int(x.min()), int(x.max()), int(y.min()), int(y.max())
        order = np.argsort(archive.lengths, kind="stable")
        areas = area[order][np.sort(np.unique(area[order], return_index=True)[1])].tolist()
        maps = []
        for each in areas[:_MOST_AREAS]:
            rows = order[area[order] == each]
            rows = rows[np.unique(archive.places[rows, :2], axis=0, return_index=True)[1]]
            maps.append(Map(f"Area {each}", x[rows], y[rows], archive.lengths[rows], bounds))
        left = f" {len(areas) - len(maps):,} later areas are left out." * (len(areas) > len(maps))
        note = "Each square is a place that was reached, coloured by the fewest steps to it."
        blocks += [Text(note + left), Plots(maps)]
    return PageSection(f"What exploring reached: {name}", blocks)
