"""Record a release: what it stores, how it answers, and its surface. A recorded folder is never edited.

From the root of this checkout, with the Python of an environment that holds the release and its dev extra:

    PYTHON -m tests.released.record RELEASE_CHECKOUT
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

from xopen import xopen

import svmcore
from svmcore.data.files import ReadOptions
from svmcore.training.options import AnswerOptions, TrainOptions
from tests.released import answers, surface
from tests.released.running import buf, fetch, serving
from tests.released.samples import Samples, write_csv

LOGGED = {"certified": "certified.txt", "multiclass": "multiclass.txt", "regression": "regression.txt"}


def record(checkout, folder, scratch):
    questions = Samples(folder, scratch).build()
    log_decisions(folder, scratch, questions)
    options = keyword_options()
    with surface.sample_server(folder, scratch) as server:
        asker = answers.Asker(folder, server)
        write_lines(folder / "answers.jsonl.xz", [answered(asker, *item) for item in questions.items()])
        facts = {
            "routes": set(surface.routes(server)),
            "rpcs": set(surface.rpcs(server)),
            "metrics": set(surface.metrics(server)),
            "flags": surface.flags(),
            "commands": surface.commands(folder, scratch),
            "python-names": surface.python_names(),
            "python-objects": surface.python_objects(folder, options),
            "chart-values": surface.chart_values(checkout),
        }
    (folder / "surface").mkdir()
    for name, found in facts.items():
        (folder / "surface" / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in shortest(found)))
    write_lines(folder / "state.jsonl", answers.stored_state(folder).items())
    image = folder / "surface/proto.binpb"
    buf("build", checkout / "proto", "--exclude-source-info", "--output", image).check_returncode()


def answered(asker, name, question):
    """Refusals are left out: a later version may answer them. Ways that agree share their answer."""
    ways = {}
    for way in (*answers.IN_PROCESS, *answers.COMMANDS, *answers.SERVED):
        if (answer := asker.answer(way, question)) is not None:
            ways.setdefault(compact(answer), []).append(way)
    if not ways:
        print(f"refused in every way: {name}")
    return {
        "name": name,
        "question": question,
        "answers": [[by, json.loads(text)] for text, by in ways.items()],
    }


def log_decisions(folder, scratch, questions):
    """A decision log of four tasks, and the late labels that go with it."""
    (folder / "late-labels").mkdir()
    (logging := scratch / "logging").mkdir()
    topics = [json.loads(line) for line in (folder / "inputs/topics.jsonl").read_text().splitlines()]
    with serving(folder / "models", logging) as server:
        for name, file in LOGGED.items():
            server.client.predict(name, questions[f"{name}: matrix"]["matrix"], request_id=name)
            labels = [line.split()[0] for line in (folder / "inputs" / file).read_text().splitlines()]
            late = [{"request_id": name, "row": row, "label": label} for row, label in enumerate(labels)]
            write_csv(folder / "late-labels" / f"{name}.csv", late, ",")
        body = {"records": [{"body": record["body"]} for record in topics], "request_id": "topics"}
        assert fetch(server, "/v1/models/multilabel/predict", body)[0] == 200
        late = [
            {"request_id": "topics", "row": row, "topics": one["topics"]} for row, one in enumerate(topics)
        ]
        write_lines(folder / "late-labels/multilabel.jsonl", late)
    shutil.copytree(logging / "decisions", folder / "decisions")


def keyword_options():
    """Signatures hide these behind `**options`."""
    reading = {field.name for field in fields(ReadOptions)} - {"file_columns", "id", "precomputed", "weight"}
    training = reading | {field.name for field in fields(TrainOptions)} | {"C"}
    answering = reading | {field.name for field in fields(AnswerOptions)}
    return {"train": training - {"file_columns"}, "calibrate": answering, "evaluate": reading}


def shortest(facts):
    """Without the facts that a longer one implies."""
    facts = set(facts)
    return sorted(facts - {fact.partition(": ")[0] for fact in facts if ": " in fact})


def compact(value):
    rounded = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.10g}"))
    return json.dumps(rounded, separators=(",", ":"))


def write_lines(path, values):
    with xopen(path, "w", threads=0) as file:
        file.writelines(f"{compact(value)}\n" for value in values)


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    if not Path(svmcore.__file__).is_relative_to(checkout):
        sys.exit(f"this Python does not run the code in {checkout}; use the one in its .venv")
    folder = Path(__file__).resolve().with_name(f"v{version('svmserve')}")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        record(checkout, folder, Path(scratch))
