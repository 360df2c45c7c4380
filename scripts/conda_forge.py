"""conda_forge.py FOLDER SPEC... installs those conda-forge packages in FOLDER. `with-services` calls it."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler  # type: ignore[import-not-found]


async def install(folder: Path, specs: list[str]) -> None:
    # The index and the downloads are of no use afterwards. Beside `folder`, their files can be linked into it.
    with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # rattler's errors have no common base
        sys.exit(f"error: {error}")
