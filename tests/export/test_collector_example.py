"""The Collector is not run here. These tests keep its example consistent with what Spanloom writes."""

import re
from pathlib import Path

import pytest
import yaml

import spanloom

EXAMPLE = Path(__file__).parents[2] / "examples" / "collector"


@pytest.mark.parametrize("name", ["gateway.yaml", "sampler.yaml"])
def test_the_pipelines_use_exactly_the_components_that_are_defined(name):
    config = yaml.safe_load((EXAMPLE / name).read_text())
    for kind in ("receivers", "processors", "exporters"):
        used = {
            component for pipeline in config["service"]["pipelines"].values() for component in pipeline[kind]
        }
        assert used == set(config[kind])


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_the_policies_name_keys_that_an_incident_has_and_an_ordinary_turn_lacks(telemetry, convention):
    keys = set(re.findall(r'attributes\["(.*?)"\] != nil', (EXAMPLE / "sampler.yaml").read_text()))
    telemetry.instrument(convention=convention)
    with spanloom.turn("agent") as turn:
        pass
    spanloom.score(turn.ref, "thumbs", 0, source="user")
    assert len(keys) == 2
    assert keys.isdisjoint(telemetry.attributes("invoke_agent"))
    assert keys <= telemetry.attributes("evaluate").keys()
