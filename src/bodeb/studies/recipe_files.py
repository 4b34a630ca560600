"""Finding a recipe's file, and merging in what it extends and the chosen scale."""

import tomllib
from pathlib import Path
from typing import Any

from bodeb.corpus.sources.document import Document
from bodeb.studies.recipe import Recipe, Toml, merged, parse_recipe, require_known
from bodeb.support.errors import BodebError

_BUNDLED = Path(__file__).parent / "recipes"
_KEYS_OF_PATHS = {"source", "model", "base", "train_corpus", "ue_model", "embedding_model"}


def bundled() -> dict[str, Path]:
    """The files whose names start with an underscore only hold what several recipes share."""
    return {path.stem: path for path in sorted(_BUNDLED.glob("[!_]*.toml"))}


def find_recipe(name: str, beside: Path = Path()) -> Path:
    if (beside / name).is_file():
        return beside / name
    if name.endswith(".toml") or "/" in name:
        raise BodebError(f"{beside / name}: there is no such recipe file. Check the path.")
    require_known([name], bundled(), "file or bundled recipe")
    return bundled()[name]


def read_recipe(path: Path, scale: str | None) -> Recipe:
    """A scale overrides the rest of its file, and a file overrides all of the one that it extends."""
    documents = _lineage(path)
    scales = list(dict.fromkeys(name for document in documents for name in document.get("scales", {})))
    try:
        if scale is None and scales:
            raise BodebError(f"choose a scale with --scale: {', '.join(scales)}.")
        require_known([] if scale is None else [scale], scales, "scale")
        whole: Toml = {}
        for document in documents:
            scaled = document.pop("scales", {}).get(scale, {})
            whole = merged(merged(whole, document), scaled)
        return parse_recipe(whole)
    except BodebError as error:
        raise BodebError(f"{path}: {error}") from None


def _lineage(path: Path, children: tuple[Path, ...] = ()) -> list[Toml]:
    """The file's content, after that of the files it extends."""
    if path.resolve() in children:
        raise BodebError(f"{path}: it extends itself. Remove one `extends`.")
    document = read_document(path)
    if (parent := document.pop("extends", None)) is None:
        return [document]
    try:
        parent_path = find_recipe(str(parent), path.parent)
    except BodebError as error:
        raise BodebError(f"{path}: extends: {error}") from None
    return [*_lineage(parent_path, (*children, path.resolve())), document]


def read_document(path: Path) -> Toml:
    with Document(path).text() as text:
        try:
            document = tomllib.loads(text.read())
        except tomllib.TOMLDecodeError as error:
            raise BodebError(f"{path}: not valid TOML: {error}. Correct that line.") from None
    require_known(document, [*Recipe.model_fields, "scales", "extends"], "key", str(path))
    scales = document.get("scales", {})
    if not isinstance(scales, dict) or not all(isinstance(each, dict) for each in scales.values()):
        raise BodebError(f"{path}: scales: each must be a table, such as [scales.quick].")
    return _with_paths_from(path.parent, document)


def _with_paths_from(folder: Path, table: Toml, *, of_corpora: bool = False) -> Toml:
    """A path is looked for beside the recipe that names it. What is not there may be a hub's name."""

    def settled(key: str, value: Any) -> Any:
        if of_corpora and isinstance(value, str):
            value = {"source": value}
        if isinstance(value, dict):
            return _with_paths_from(folder, value, of_corpora=key == "corpora")
        if key in _KEYS_OF_PATHS and isinstance(value, list):
            return [settled(key, each) for each in value]
        if key in _KEYS_OF_PATHS and isinstance(value, str) and value and (folder / value).exists():
            return str((folder / value).resolve())
        return value

    return {key: settled(key, value) for key, value in table.items()}
