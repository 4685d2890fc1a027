"""`spanloom content`: reads and erases what the content store holds."""

from __future__ import annotations

import argparse
import json
import re
import sys
from datetime import UTC, datetime, timedelta

from spanloom.cli import CommandError
from spanloom.config.settings import OPTIONS, Settings, resolve
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.store import StoreError, layout, read_content
from spanloom.privacy.store.purging import key_ids, purge
from spanloom.privacy.store.reading import log_access, open_store

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    get = actions.add_parser("get", help="print the content that a reference names, as JSON")
    get.add_argument("reference", help="the value of a *_ref attribute")
    erase = actions.add_parser("purge", help="erase the traces that meet every condition given")
    erase.add_argument("--older-than", type=_age, metavar="AGE", help="such as 30d, 12h or 2w")
    user = erase.add_mutually_exclusive_group()
    user.add_argument("--user", type=_name, help="the id that the application gave")
    user.add_argument("--user-hash", type=_hexadecimal, help="the value of app.user.id_hash")
    erase.add_argument("--tenant", type=_name)
    erase.add_argument("--session", type=_name, help="the conversation's id")
    erase.add_argument("--trace", type=_hexadecimal, metavar="ID", help="the whole id of a trace")
    erase.add_argument("--dry-run", action="store_true", help="count, and erase nothing")
    for action in (get, erase):
        action.add_argument("--store", help="a directory or fsspec URL (default: the content_store setting)")
        action.add_argument("--config", help="the application's config file")
        action.add_argument("--reason", help="a note for the access log")


def _age(text: str) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhdw])", text.strip().lower())):
        raise argparse.ArgumentTypeError("give a whole number and s, m, h, d or w, such as 30d")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


def _name(text: str) -> str:
    # An unset shell variable must not widen a purge.
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _hexadecimal(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", text := text.strip().lower()):
        raise argparse.ArgumentTypeError("give all 32 hexadecimal digits")
    return text


def run(arguments: argparse.Namespace) -> int:
    settings = resolve(config=arguments.config)
    store = settings.content_store if arguments.store is None else arguments.store
    if not store:
        raise CommandError(f"name the store with --store or {OPTIONS['content_store'].variable}")
    try:
        if arguments.action == "purge":
            return _purge(arguments, store, settings)
        content = read_content(arguments.reference, store, reason=arguments.reason)
    except StoreError as error:
        raise CommandError(str(error)) from None
    except PermissionError:
        raise CommandError("the store refused access; nothing more was read or erased") from None
    text = json.dumps(content, indent=2, ensure_ascii=False)
    # JSON's own escapes, so that the output still parses but cannot drive a terminal.
    print("".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text))
    return 0


def _purge(arguments: argparse.Namespace, store: str, settings: Settings) -> int:
    gate = Gate(hash_key=settings.hash_key)
    pseudonym = arguments.user_hash if arguments.user is None else gate.pseudonym(arguments.user)
    session = arguments.session and gate.exported_id(arguments.session)
    owners = list(layout.owners([pseudonym], [arguments.tenant], [session]))
    if not owners and arguments.older_than is None and arguments.trace is None:
        raise CommandError("say what to erase, with --older-than, --user, --tenant, --session or --trace")
    before = None if arguments.older_than is None else datetime.now(UTC) - arguments.older_than
    files = open_store(store)
    traces, entries, left = purge(files, before, owners, arguments.trace, arguments.dry_run)
    if traces or entries or not left:
        print(
            f"{'Would erase' if arguments.dry_run else 'Erased'} {traces} trace(s), with {entries} span(s)."
        )
    if not arguments.dry_run:
        # It does not say whose they were, so that nothing of that user is left.
        log_access(files, "purge", traces=traces, entries=entries, left=left or None, reason=arguments.reason)
    if left:
        print(
            f"spanloom content: {left} file(s) could not be erased, and are still in the store. "
            "Check the permission to delete, and run again.",
            file=sys.stderr,
        )
        return 1
    if arguments.user is not None and key_ids(files) - {gate.key_id}:
        print(
            "spanloom content: some users were filed under another hash key, so this one may have more "
            "content. Run again with that key, or with --user-hash.",
            file=sys.stderr,
        )
        return 1
    return 0
