"""What the stand-in remembers: accounts, repos and their history."""

import hashlib
import re
import uuid
from dataclasses import dataclass, field

import yaml


@dataclass(frozen=True)
class Account:
    """What one token stands for."""

    user: str
    orgs: dict[str, str]  # name -> "read" or "write"
    role: str  # "read", "write" or "fineGrained"
    scopes: tuple[str, ...] = ()  # the namespaces that a fine-grained token may write to

    def sees(self, namespace):
        return namespace == self.user or namespace in self.orgs

    def writes(self, namespace):
        member = namespace == self.user or self.orgs.get(namespace) == "write"
        return member and (self.role == "write" or namespace in self.scopes)


@dataclass(frozen=True)
class Commit:
    title: str
    files: dict[str, bytes]
    id: str = field(default_factory=lambda: hashlib.sha1(uuid.uuid4().bytes).hexdigest())


@dataclass
class Repo:
    id: str
    private: bool = False
    gated: bool = False
    history: list[Commit] = field(
        default_factory=lambda: [Commit("initial commit", {".gitattributes": b"*.safetensors filter=lfs\n"})]
    )
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def namespace(self):
        return self.id.partition("/")[0]

    def find(self, revision):
        wanted = self.history[-1].id if revision == "main" else self.tags.get(revision, revision)
        return next((commit for commit in self.history if commit.id == wanted), None)

    def commit(self, title, added, deleted=()):
        kept = {name: content for name, content in self.history[-1].files.items() if name not in deleted}
        self.history.append(Commit(title, kept | added))
        return self.history[-1]


def front_matter(card: str) -> dict:
    """Raises ValueError where the Hub would refuse the card."""
    block = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    try:
        metadata = (yaml.safe_load(block[1]) if block else None) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"Invalid YAML: {error}") from error
    if not isinstance(metadata, dict):
        raise ValueError("The metadata must be a mapping")
    for key in ("base_model", "datasets"):
        for name in as_list(metadata.get(key)):
            if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", str(name)):
                raise ValueError(f'"{key}" holds "{name}", which is not a Hub id')
    return metadata


def card_data(commit: Commit) -> dict:
    try:
        return front_matter(commit.files.get("README.md", b"").decode())
    except ValueError:
        return {}


def listing_tags(commit: Commit) -> list[str]:
    card = card_data(commit)
    plain = [tag for key in ("library_name", "pipeline_tag", "tags") for tag in as_list(card.get(key))]
    return plain + [f"license:{name}" for name in as_list(card.get("license"))]


def as_list(value) -> list:
    return [] if value is None else value if isinstance(value, list) else [value]


def is_lfs(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".parquet", ".png"))


def object_id(name: str, content: bytes) -> str:
    if is_lfs(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
