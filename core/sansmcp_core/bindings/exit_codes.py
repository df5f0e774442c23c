"""What a process's exit code means, on POSIX and on Windows."""

from signal import Signals

# On Windows, a process that the system ends has the reason as its exit code (MS-ERREF 2.3.1, NTSTATUS values).
_WINDOWS_CODES = {
    0x80000003: "crashed at a breakpoint",
    0xC0000005: "crashed with an access violation",
    0xC0000017: "ran out of memory",
    0xC000001D: "crashed with an illegal instruction",
    0xC000007B: "could not load, since it or a DLL is damaged or for another processor",
    0xC0000094: "crashed with a division by zero",
    0xC00000FD: "crashed with a stack overflow",
    0xC0000135: "could not load, since a DLL was not found",
    0xC0000139: "could not load, since a DLL lacks a function that it needs",
    0xC000013A: "was ended by Ctrl-C or by the closing of its console",
    0xC0000142: "could not load, since a DLL failed to initialize",
    0xC0000374: "crashed with a corrupt heap",
    0xC0000409: "aborted",  # named for a buffer overrun, but every fast failure has it
    0xE0434352: "crashed with an unhandled .NET exception",
    0xE06D7363: "crashed with an unhandled C++ exception",
}


def describe_exit(code: int) -> str:
    """How the process ended, as words that follow "The server"."""
    if code >= 0xFFFF0000:  # Windows gives a negative code, such as that of exit(-1), as an unsigned one
        return f"exited with code {code - 2**32}"
    if code >= 0x80000000:
        return f"{_WINDOWS_CODES.get(code, 'failed')} (code 0x{code:08X})"
    if code >= 0:
        return f"exited with code {code}"
    names = {signal.value: f" ({signal.name})" for signal in Signals}
    return f"was killed by signal {-code}{names.get(-code, '')}"
