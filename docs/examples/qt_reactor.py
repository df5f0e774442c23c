"""sansmcp on Qt: python qt_reactor.py search_books '{"query": "dune"}' sansmcp demo"""

import json
import sys

from PySide6.QtCore import QCoreApplication, QObject, QSocketNotifier, Qt, QTimer, Signal

import sansmcp


class QtReactor(QObject, sansmcp.Reactor):
    posted = Signal(object)

    def __init__(self):
        super().__init__()
        self.notifiers, self.timers = {}, set()
        self.posted.connect(self.run, Qt.ConnectionType.QueuedConnection)

    def run(self, callback):
        callback()

    def call_soon(self, callback):
        self.posted.emit(callback)

    def call_at(self, when, callback):
        def cancel():
            if timer in self.timers:
                self.timers.remove(timer)
                timer.stop()
                timer.deleteLater()

        def ring():  # a QTimer reaches 25 days at most, so this waits a day at a time
            timer.start(int(min(left, 86400) * 1000) + 1) if (left := when - self.now()) > 0 else (cancel(), callback())

        self.timers.add(timer := QTimer(self, timerType=Qt.TimerType.PreciseTimer, timeout=ring))  # type: ignore
        timer.start(0)
        return cancel

    def watch(self, fd, on_readable, on_writable):
        for kind, callback in (QSocketNotifier.Type.Read, on_readable), (QSocketNotifier.Type.Write, on_writable):
            if old := self.notifiers.pop((fd, kind), None):
                old.setEnabled(False)
                old.deleteLater()
            if callback:
                self.notifiers[fd, kind] = notifier = QSocketNotifier(fd, kind, self)
                notifier.activated.connect(lambda *_, callback=callback: callback())


def main(tool, arguments, command, *args):
    application = QCoreApplication()
    client = sansmcp.CallbackClient(sansmcp.StdioServerParameters(command, args), reactor=QtReactor())
    client.connect()
    call = client.call_tool(tool, json.loads(arguments))
    call.add_done_callback(lambda _: client.close().add_done_callback(lambda _: application.quit()))
    application.exec()
    print(call.result().text)


if __name__ == "__main__":
    main(*sys.argv[1:])
