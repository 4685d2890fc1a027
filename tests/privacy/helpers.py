from types import SimpleNamespace

from spanloom.privacy.policy.config import parse_privacy
from spanloom.privacy.policy.gate import Gate
from spanloom.privacy.redact.redactor import Redactor
from spanloom.privacy.redact.rules import PERSONAL_TYPES
from spanloom.runtime.identity import Identity
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Inference, Record


def gate(capture=True, store=None, **policy):
    return Gate(
        capture=capture, policy=parse_privacy(policy), content_store=store and str(store), hash_key="key"
    )


# With a function of the user's own, a redactor remembers nothing and scans each text from its first byte.
_THOROUGH = Redactor(PERSONAL_TYPES, functions=[str])


def scanned_whole(text, counts):
    return _THOROUGH.text(text, counts)


class Turn:
    """Stands for the operations of one turn."""

    def __init__(self, gate, trace_id=1, **shared):
        self.gate, self.trace_id, self.memo = gate, trace_id, {}
        self.scope = SimpleNamespace(shared=Record(**shared), identity=Identity(tenant=shared.get("tenant")))

    @property
    def identities(self):
        return [self.scope.identity]

    def admit(self, record):
        record.user_id_hash = record.user_id_hash or self.scope.shared.user_id_hash
        self.gate.admit(record, self.gate.policy_for(self.scope.identity.tenant, {}), self)
        return record

    def parts(self, *parts):
        """The parts of one message, as they leave."""
        record = self.admit(Inference(input_messages=[messages.message("user", list(parts))]))
        return record.input_messages[0]["parts"]


def chat(*texts):
    return Inference(input_messages=[messages.message("user", [messages.text(text)]) for text in texts])
