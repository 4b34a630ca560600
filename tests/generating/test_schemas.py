"""JSON to a schema. A random model knows no JSON, so only the grammar can make a row valid."""

import json
from typing import Literal

import pytest
import tiny
from pydantic import BaseModel, ConfigDict, Field

import bodeb
from bodeb.cli.main import main


class Person(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = Field(pattern="^[a-z]{3,8}$")
    age: int = Field(ge=18, le=99)
    pet: Literal["cat", "dog"]


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return str(tiny.save(tmp_path_factory.mktemp("roomy"), "llama", max_position_embeddings=512))


@pytest.fixture
def command(roomy, tmp_path):
    (tmp_path / "in.txt").write_text("Invent a person.\n")
    flags = [f"--out={tmp_path / 'out.jsonl'}", f"--schema={tmp_path / 'schema.json'}"]
    return ["generate", roomy, str(tmp_path / "in.txt"), *flags]


def people(out):
    return [Person.model_validate_json(json.loads(line)["response"]) for line in out.read_text().splitlines()]


def test_a_file_a_dict_and_a_pydantic_model_give_the_same_valid_rows(roomy, command, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(Person.model_json_schema()))
    main([*command, "--draws=6", "--mean", "--temperature=1"])
    expected, model = people(tmp_path / "out.jsonl"), bodeb.load(roomy)
    assert len({each.name for each in expected}) == 6
    for schema in (Person, Person.model_json_schema()):
        settings = {"schema": schema, "draws": 6, "mean": True, "temperature": 1, "overwrite": True}
        assert (
            people(bodeb.generate(model, ["Invent a person."], tmp_path / "more.jsonl", **settings))
            == expected
        )


def test_unique_rows_are_valid_and_differ(command, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(Person.model_json_schema()))
    main([*command, "--draws=3", "--unique"])
    assert len({each.model_dump_json() for each in people(tmp_path / "out.jsonl")}) == 3


def test_a_reply_that_does_not_fit_is_no_row(scripted, tmp_path):
    texts = [
        '{"name": "ann", "age": 20, "pet": "cat"}',
        '{"name": "bob", "age": 5, "pet": "cat"}',
        '{"name": "',
    ]
    model = scripted(lambda asked: texts[asked.draw])
    out = bodeb.generate(
        model, ["Invent a person."], tmp_path / "out.jsonl", schema=Person, draws=3, mean=True
    )
    assert people(out) == [Person(name="ann", age=20, pet="cat")]


def test_replies_that_are_all_cut_off_get_advice(roomy, tmp_path):
    with pytest.raises(bodeb.BodebError, match="Raise --max-new-tokens"):
        bodeb.generate(
            roomy, ["Invent one."], tmp_path / "out.csv", schema=Person, mean=True, max_new_tokens=3
        )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "schema.json"),
        (b"", "must be JSON"),
        (b"{type: object}", "must be JSON"),
        (b"\xff\xfe\x00", "must be JSON"),
        (b"[1]", "must be a JSON object"),
        (b"null", "must be a JSON object"),
        (b'{"type": "objcet"}', "not valid at $.type"),
        (b'{"$ref": "#/$defs/Gone"}', "schema"),
        (b'{"type": "integer", "minimum": 5, "maximum": 1}', "cannot be used"),
    ],
)
def test_a_bad_schema_is_named(command, tmp_path, capsys, content, expected):
    if content is not None:
        (tmp_path / "schema.json").write_bytes(content)
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert expected in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "out.jsonl").exists()
