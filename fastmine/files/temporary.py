"""Where large temporary files go."""

import os
import tempfile
import warnings
from pathlib import Path

_MOUNTS = Path("/proc/self/mountinfo")  # Linux only; other systems keep their temporary folder on a disk
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")


def disk_folder() -> str:
    """The system's temporary folder or, if its files would take up memory, a writable folder on a disk."""
    temporary, in_memory = tempfile.gettempdir(), _memory_devices()
    for folder in map(os.path.expanduser, (temporary, "/var/tmp", "~/.cache", "~", os.curdir)):
        if os.path.isdir(folder) and os.access(folder, os.W_OK) and os.stat(folder).st_dev not in in_memory:
            return os.path.abspath(folder)
    warnings.warn(
        f"Temporary files in {temporary} take up memory, and no writable folder on a disk was found. "
        "Set TMPDIR to one.",
        stacklevel=2,
    )
    return temporary


def _memory_devices() -> set[int]:
    """The device numbers of the file systems that are held in memory."""
    if not _MOUNTS.exists():
        return set()
    devices = set()
    for line in _MOUNTS.read_text(errors="replace").splitlines():
        mount, _, file_system = line.partition(" - ")
        if file_system.partition(" ")[0] in _MEMORY_FILE_SYSTEMS:
            major, minor = mount.split()[2].split(":")
            devices.add(os.makedev(int(major), int(minor)))
    return devices
