"""Run in a new interpreter: prints the ms of CPU up to the end of the first chat, and of that call alone."""

import sys
from time import process_time

from benchmarks.cases import OFF, ON, chat
from benchmarks.subject import Subject
from benchmarks.suites import NO_SUITE

if __name__ == "__main__":
    suite, content = sys.argv[1:]
    start = process_time()
    subject = Subject(suite, chat, None if suite == NO_SUITE else {"off": OFF, "on": ON}[content])
    block = subject.run(1)
    print((process_time() - start) * 1000, block.caller.work / 1000)
