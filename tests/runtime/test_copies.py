import copy
import pickle

import pytest

import spanloom


class Counter:
    count = 0

    def __call__(self):
        self.count += 1

    @staticmethod
    @spanloom.tool()
    def static():
        pass


@pytest.mark.parametrize("pick", [lambda counter: counter, lambda counter: counter.__call__])
def test_a_copied_tool_has_its_own_state(telemetry, pick):
    telemetry.instrument()
    spanloom.instrument_tools(tools := {"count": pick(counter := Counter())})
    copy.deepcopy(tools)["count"]()
    assert (counter.count, telemetry.tree()) == (0, ["execute_tool count"])


def test_a_decorated_static_method_pickles():
    assert pickle.loads(pickle.dumps(Counter.static)) is Counter.static


def test_a_class_with_a_decorated_static_method_goes_by_value():
    class Local:
        @spanloom.tool()
        @staticmethod
        def one():
            return 1

    assert pickle.loads(pytest.importorskip("cloudpickle").dumps(Local)).one() == 1
