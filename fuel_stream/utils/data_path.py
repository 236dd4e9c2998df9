"""Files that are found by name."""

import os

from fuel_stream.config_parser import config


def find_in_data_path(filename: str | os.PathLike[str]) -> str:
    """Return the path of a file in the first folder of ``config.data_path`` that has it.

    Raises
    ------
    FileNotFoundError
        If no folder has it.
    """
    folders = [os.path.expanduser(os.path.expandvars(folder)) for folder in config.data_path]
    for folder in folders:
        if os.path.isfile(path := os.path.join(folder, filename)):
            return path
    raise FileNotFoundError(
        f"{os.fspath(filename)} is in none of the folders of the data path, {folders}. "
        "Put it there, or add its folder to FUEL_DATA_PATH or config.data_path."
    )
