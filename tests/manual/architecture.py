"""Holds the table of crates in docs/architecture.md to the manifests."""

import re
from collections.abc import Iterator
from pathlib import Path

from commands import workspace
from pages import ROOT, table


def check(root: Path) -> Iterator[str]:
    listed: dict[str, set[str]] = {}
    text = (root / "docs/architecture.md").read_text()
    for folder, _, cell in table(text, "| Folder | Its one job | Depends on |"):
        named = set(re.findall(r"`(.*?)`", cell.replace("The facade", "`.`")))
        listed[folder.strip("`")] = set(listed) if cell == "All of the above" else named

    for package in workspace()["packages"]:
        folder = Path(package["manifest_path"]).parent.relative_to(ROOT)
        # A crate inside another's folder is part of that one's job.
        if len(folder.parts) > 1:
            continue
        ours = (it for it in package["dependencies"] if "path" in it and it["kind"] is None)
        paths = (Path(it["path"]).relative_to(ROOT) for it in ours)
        used = {str(path) for path in paths if len(path.parts) <= 1}
        if listed.get(str(folder)) != used:
            yield f"architecture.md: {folder} depends on {', '.join(sorted(used)) or 'nothing'}"
