"""From a model's name to its weights, and the steps that bring them to a host."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from inferlab.agent.commands import FindFile
from inferlab.agent.jobs import AnyStep, Fetch, WriteGguf
from inferlab.core.errors import LabError, unknown
from inferlab.core.model_names import MODEL_CHOICES, HubModel, ModelFile, OllamaTag, parse_model
from inferlab.core.nouns import Weights
from inferlab.hosts.host import Host
from inferlab.lab.hub import HubFile, Listing, hub_token, list_repository, ollama_size

# The one family whose safetensors we can write as GGUF ourselves.
CONVERTIBLE = re.compile(r"HuggingFaceTB/SmolLM2-[\d.]+[MB]-Instruct", re.IGNORECASE)
CONVERTED_TYPES = ("Q8_0", "F16")
SOURCE_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_SHARD = re.compile(r"-\d{5}-of-\d{5}$")
_QUANTISATION = re.compile(
    r"(?:^|[-._])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?FP?16|FP?32|MXFP4(?:_MOE)?))(?=$|[-.])"
)
_NOT_THE_MODEL = re.compile(r"mmproj|imatrix|^mtp-", re.IGNORECASE)


def resolve_weights(
    model: str, formats: tuple[str, ...], host: Host, cache: Path
) -> tuple[Weights, list[AnyStep]]:
    match parse_model(model):
        case ModelFile(path):
            return _file(path, host), []
        case HubModel() as name:
            return _hub_model(name, list_repository(name.repository, cache), host)
        case OllamaTag() as tag:
            if "ollama" not in formats:
                raise LabError(
                    f"The model {model!r} reads as an Ollama tag, which only ollama can run.",
                    MODEL_CHOICES,
                )
            return Weights(name=str(tag), format="ollama", size_bytes=ollama_size(tag, cache)), []


def _file(path: str, host: Host) -> Weights:
    found = host.ask(FindFile(path))
    if found is None:
        raise LabError(f"There is no readable model file {path!r} on {host.label}.", MODEL_CHOICES)
    if found.magic != b"GGUF":
        raise LabError(f"The model {found.path} is not a GGUF file.", MODEL_CHOICES)
    name = PurePosixPath(found.path).stem
    return Weights(
        name=name,
        format="gguf",
        path=found.path,
        quantisation=_quantisation(name),
        size_bytes=found.size,
    )


def _hub_model(model: HubModel, listing: Listing, host: Host) -> tuple[Weights, list[AnyStep]]:
    folder = host.cache / "models" / model.repository / listing.revision

    def download(files: list[HubFile]) -> list[AnyStep]:
        return [
            Fetch(
                "download model",
                f"{listing.url}/{quote(file.path)}",
                str(folder / file.path.lstrip("/")),
                file.size,
                file.sha256,
                hub_token(),
            )
            for file in files
        ]

    size = None
    if variants := _gguf_variants(listing):
        quantisation = _choose(model, list(variants))
        files = variants[quantisation]
        path, size = folder / files[0].path.lstrip("/"), sum(file.size for file in files)
        steps = download(files)
    elif CONVERTIBLE.fullmatch(model.repository):
        quantisation = _choose(model, list(CONVERTED_TYPES), default=CONVERTED_TYPES[0])
        path = folder / f"{model.repository.partition('/')[2]}-{quantisation}.gguf"
        steps = download([file for file in listing.files if file.path in SOURCE_FILES])
        steps.append(WriteGguf("convert model", str(folder), str(path), quantisation))
    else:
        raise LabError(
            f"{model.repository} has no GGUF file, which this engine needs.",
            f"Look for a repository named like {model.repository}-GGUF. {MODEL_CHOICES}",
        )
    weights = Weights(
        name=f"{model.repository}:{quantisation}",
        format="gguf",
        path=str(path),
        revision=listing.revision,
        quantisation=quantisation,
        size_bytes=size,
    )
    return weights, steps


def _gguf_variants(listing: Listing) -> dict[str, list[HubFile]]:
    """Each quantisation's files, with the first shard first."""
    by_stem: dict[str, list[HubFile]] = {}
    for file in sorted(listing.files, key=lambda each: each.path):
        path = PurePosixPath(file.path)
        if path.suffix.lower() == ".gguf" and not _NOT_THE_MODEL.search(path.name):
            by_stem.setdefault(_SHARD.sub("", path.stem), []).append(file)
    labels = [_quantisation(stem) for stem in by_stem]
    # Where a quantisation does not tell two files apart, the file's name does.
    return {
        label if label and labels.count(label) == 1 else stem: files
        for label, (stem, files) in zip(labels, by_stem.items(), strict=True)
    }


def _choose(model: HubModel, choices: list[str], default: str | None = None) -> str:
    wanted = model.quantisation or default or (choices[0] if len(choices) == 1 else None)
    if wanted is None:
        raise LabError(
            f"{model.repository} has several quantisations: {', '.join(choices[:40])}.",
            f"Name one, as in {model.repository}:{choices[0]}.",
        )
    for choice in choices:
        if choice.upper() == wanted.upper():
            return choice
    raise unknown(f"quantisation of {model.repository}", wanted, choices)


def _quantisation(stem: str) -> str | None:
    found = _QUANTISATION.findall(stem.upper())
    return found[-1] if found else None
