"""When a file last changed, which NTFS records, but Python's `stat` does not give on Windows."""

import ctypes
import sys
from pathlib import Path

if sys.platform == "win32":
    from ctypes import wintypes

    _READ_ATTRIBUTES = 0x80
    _SHARE_WITH_ALL = 7
    _OPEN_EXISTING = 3
    _FOLDERS_TOO = 0x02000000
    _FILE_BASIC_INFO = 0
    _TICKS_BEFORE_1970 = 116_444_736_000_000_000

    class _BasicInfo(ctypes.Structure):
        _fields_ = [
            *((name, ctypes.c_int64) for name in ("created", "read", "written", "changed")),
            ("attributes", wintypes.DWORD),
        ]

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = wintypes.HANDLE

    def change_time_ns(path: str | Path) -> int:
        opened = _kernel.CreateFileW(
            str(path), _READ_ATTRIBUTES, _SHARE_WITH_ALL, None, _OPEN_EXISTING, _FOLDERS_TOO, None
        )
        handle, info = wintypes.HANDLE(opened), _BasicInfo()
        if handle.value == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            if not _kernel.GetFileInformationByHandleEx(
                handle, _FILE_BASIC_INFO, ctypes.byref(info), ctypes.sizeof(info)
            ):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            _kernel.CloseHandle(handle)
        # FAT keeps no such time.
        return (int(info.changed or info.written) - _TICKS_BEFORE_1970) * 100
