"""A Windows job object: a process and all that it starts, which the system kills if we die."""

import ctypes
import subprocess
import sys
from collections.abc import Callable, Mapping
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p
from subprocess import PIPE, Popen
from threading import Lock
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
EXTENDED_LIMIT_INFORMATION = 9
KILL_ON_JOB_CLOSE = 0x2000
ACCESS = 0x1 | 0x100 | 0x800  # PROCESS_TERMINATE, PROCESS_SET_QUOTA, PROCESS_SUSPEND_RESUME

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = c_void_p


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("time_limits", c_uint64 * 2),
        ("flags", c_uint32),
        ("working_set_sizes", c_size_t * 2),
        ("process_limit", c_uint32),
        ("affinity", c_size_t),
        ("priority_and_scheduling", c_uint32 * 2),
        ("io_counters", c_uint64 * 6),
        ("memory_limits_and_peaks", c_size_t * 4),
    )


def _checked(result: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def start_in_job(
    program: str, line: str, env: Mapping[str, str] | None, cwd: str
) -> tuple["Popen[bytes]", Callable[[], object]]:
    # Suspended, so that it starts nothing outside the job. Off our console, so that our Ctrl-C is not its own.
    flags = CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
    process = Popen(line, 0, program, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd, creationflags=flags)
    try:
        return process, _JobObject(process.pid).kill
    except OSError:
        with process:
            process.kill()
        raise


class _JobObject:
    def __init__(self, pid: int) -> None:
        """Take in a suspended process and let it run. Raises `OSError`."""
        self._lock = Lock()
        job = c_void_p(_checked(_kernel.CreateJobObjectW(None, None)))
        self._handle: c_void_p | None = job
        try:
            limits = _JobLimits(flags=KILL_ON_JOB_CLOSE)
            size = ctypes.sizeof(limits)
            _checked(_kernel.SetInformationJobObject(job, EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size))
            process = c_void_p(_checked(_kernel.OpenProcess(ACCESS, False, pid)))
            try:
                _checked(_kernel.AssignProcessToJobObject(job, process))
                # Popen has closed the handle of the first thread, which ResumeThread would need.
                if ctypes.WinDLL("ntdll").NtResumeProcess(process) < 0:
                    raise OSError(0, "the process could not be resumed")
            finally:
                _kernel.CloseHandle(process)
        except OSError:
            self.kill()
            raise

    def kill(self) -> None:
        with self._lock:
            job, self._handle = self._handle, None
        if job is not None:
            _kernel.TerminateJobObject(job, 1)
            _kernel.CloseHandle(job)
