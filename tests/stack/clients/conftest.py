import logging
import os

from tests.support.live_models import server  # noqa: F401

os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="unused",
    AWS_SECRET_ACCESS_KEY="unused",
    AWS_REGION_NAME="us-east-1",
    no_proxy="127.0.0.1",
)

# Imported before the tests freeze the heap, so that collections stay quick.
import litellm  # noqa: F401

# It warns of each new event loop, with a count that differs from run to run.
logging.getLogger("LiteLLM").setLevel(logging.ERROR)
