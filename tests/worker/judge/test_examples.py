import shutil

from cli.commands.authoring import TEMPLATE
from reference.spec import load_spec
from worker.judge.examples import TEST_INPUTS, ExampleCache

ORACLE = """
def workload(spec, secret):
    value = float((spec.folder / "data/value").read_text())
    case = Case("one", "", (1,), (1,), 1, lambda _: [np.float32([index]) for index in range(12)], None)
    return Workload([case], [case], lambda *_: np.array([value]))
"""


def test_cached_examples_follow_the_data_files_and_keep_their_inputs_in_order(tmp_path):
    directory = shutil.copytree(TEMPLATE, tmp_path / "sample")
    (directory / "oracle.py").write_text((directory / "oracle.py").read_text() + ORACLE)
    (directory / "data").mkdir()
    for value in (1, 2):
        (directory / "data/value").write_text(str(value))
        examples = ExampleCache(load_spec(directory), tmp_path)
        example = examples.get_example(examples.workload.tests[0], TEST_INPUTS)
        assert example.answer.expected.tolist() == [value]
        assert [array.item() for array in example.inputs] == list(range(12))
