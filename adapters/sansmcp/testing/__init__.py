"""For testing what is built on the client: a faulty server, record and replay, and a contract for transports."""

from typing import TYPE_CHECKING

from sansmcp_core.lazy import export_lazily

if TYPE_CHECKING:
    from sansmcp.check.faces import check_server as check_server, server_tests as server_tests
    from sansmcp.check.report import CheckReport as CheckReport, Finding as Finding
    from sansmcp_core.testing import faults as faults, steps as steps, strategies as strategies

    from .contract import TRANSPORT_CHECKS as TRANSPORT_CHECKS, check_transport as check_transport
    from .judging import judge_recording as judge_recording
    from .reactors import REACTOR_CHECKS as REACTOR_CHECKS, check_reactor as check_reactor
    from .recording import Recorder as Recorder, Replay as Replay
    from .scripted import ScriptedServer as ScriptedServer
    from .store_contract import STORE_CHECKS as STORE_CHECKS, check_store as check_store
    from .virtual.under_faults import check_under_faults as check_under_faults
    from .virtual.world import World as World
else:
    export_lazily(
        globals(),
        {
            "sansmcp.check.faces": "check_server server_tests",
            "sansmcp.check.report": "CheckReport Finding",
            ".contract": "TRANSPORT_CHECKS check_transport",
            ".judging": "judge_recording",
            ".reactors": "REACTOR_CHECKS check_reactor",
            ".recording": "Recorder Replay",
            ".scripted": "ScriptedServer",
            ".store_contract": "STORE_CHECKS check_store",
            ".virtual.under_faults": "check_under_faults",
            ".virtual.world": "World",
            "sansmcp_core.testing.faults": "faults",
            "sansmcp_core.testing.steps": "steps",
            "sansmcp_core.testing.strategies": "strategies",
        },
    )
    __all__.remove("strategies")  # noqa: F821  # a star import must work without the extra
