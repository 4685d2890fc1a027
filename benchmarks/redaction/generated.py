"""Cases made by filling sentences with Faker's values, in several locales."""

from __future__ import annotations

import re
import string
import tomllib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from faker import Faker

from benchmarks.redaction.corpus import Case

_US = Faker("en_US")
_LAST_DAY = datetime(2027, 1, 1, tzinfo=UTC)


def _in_fours(text: str) -> str:
    return " ".join(re.findall(".{1,4}", text))


def _digits(fake: Faker, shortest: int, longest: int) -> str:
    return str(fake.random_number(fake.random_int(shortest, longest), fix_len=True))


def _password(fake: Faker) -> str:
    chosen = f"{_US.word().title()}{fake.random_int(1, 9999)}{fake.random_element(['', '!'])}"
    return fake.random_element([chosen, fake.password(12)])


def _key(fake: Faker) -> str:
    return fake.random_element([fake.md5(), fake.password(40, special_chars=False), fake.uuid4()])


# What must be removed.
_SECRETS: dict[str, Callable[[Faker], str]] = {
    "phone": lambda fake: fake.phone_number(),
    "card": lambda fake: fake.credit_card_number(),
    "spaced_card": lambda fake: _in_fours(fake.credit_card_number()),
    "email": lambda fake: fake.free_email(),
    "iban": lambda fake: fake.iban(),
    "spaced_iban": lambda fake: _in_fours(fake.iban()),
    "ssn": lambda fake: _US.ssn(),
    "ipv4": lambda fake: fake.ipv4_public(),
    "ipv6": lambda fake: fake.ipv6(),
    "password": _password,
    "key": _key,
}
# What must stay.
_ORDINARY: dict[str, Callable[[Faker], object]] = {
    "name": lambda fake: fake.name(),
    "user": lambda fake: _US.user_name(),
    "city": lambda fake: fake.city(),
    "address": lambda fake: fake.address(),
    "company": lambda fake: fake.company(),
    "paragraph": lambda fake: fake.paragraph(),
    "word": lambda fake: _US.word(),
    "user_agent": lambda fake: fake.user_agent(),
    "long_number": lambda fake: _digits(fake, 12, 19),
    "short_number": lambda fake: _digits(fake, 6, 10),
    "number": lambda fake: _digits(fake, 1, 5),
    "amount": lambda fake: f"{int(_digits(fake, 6, 9)):,}".replace(",", fake.random_element(", .")),
    "price": lambda fake: fake.pricetag(),
    "year": lambda fake: fake.random_int(1990, 2030),
    "date": lambda fake: fake.date(fake.random_element(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y"]), _LAST_DAY),
    "timestamp": lambda fake: fake.date("%Y-%m-%d %H:%M:%S", _LAST_DAY),
    "epoch": lambda fake: fake.random_int(10**9, 2 * 10**9) * fake.random_element([1, 1000]),
    "uuid": lambda fake: fake.uuid4(),
    "sha": lambda fake: fake.sha1(),
    "isbn": lambda fake: fake.isbn13(),
    "ean": lambda fake: fake.ean13(),
    "url": lambda fake: fake.uri(),
    "path": lambda fake: fake.file_path(3),
    "latitude": lambda fake: fake.latitude(),
    "longitude": lambda fake: fake.longitude(),
}


def _filled(group: str, kind: str, sentence: str, fake: Faker) -> Case:
    names = [name for _, name, _, _ in string.Formatter().parse(sentence) if name]
    values = {name: str((_SECRETS.get(name) or _ORDINARY[name])(fake)) for name in names}
    return Case(
        group, sentence.format(**values), [(kind, values[name]) for name in values if name in _SECRETS]
    )


def cases(part: str, rounds: int) -> Iterator[Case]:
    """Each round fills every sentence once in each locale, and every way of naming a secret once."""
    given = tomllib.loads(Path(__file__).with_name(f"generated_{part}.toml").read_text("utf-8-sig"))
    Faker.seed(given["seed"])
    fakers, secrets = [Faker(locale) for locale in given["locales"]], given["secrets"]
    named = [
        form.replace("{label}", label).replace("{secret}", f"{{{value}}}")
        for value in ("password", "key")
        for form, label in product(secrets["forms"], secrets[f"{value}_names"])
    ]
    for _ in range(rounds):
        for sentence in named:
            yield _filled("named secrets", "assigned", sentence, _US)
        for fake in fakers:
            for sentence in secrets["sentences"]:
                yield _filled("named secrets", "in a sentence", sentence, fake)
            for kind, sentences in given["personal"].items():
                yield from (_filled("personal data", kind, sentence, fake) for sentence in sentences)
            for group, sentences in given["ordinary"].items():
                yield from (_filled(group, "", sentence, fake) for sentence in sentences)
