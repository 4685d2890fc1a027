"""Earlier names."""

from spanloom.privacy.policy.policy import DROPPED as DROPPED
from spanloom.privacy.policy.policy import LIMIT_KEY as LIMIT_KEY
from spanloom.privacy.policy.policy import NOTHING as NOTHING
from spanloom.privacy.policy.policy import Policy
from spanloom.privacy.policy.policy import Treatment as Treatment
from spanloom.privacy.policy.policy import limit_capture as limit_capture
from spanloom.privacy.redact.rules import Counts as Counts

Treatments = Policy
