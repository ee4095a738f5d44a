"""Pegasus DAX 2 and 3. The XML is read as a stream, and no tree is kept."""

from collections import defaultdict
from xml.parsers import expat

from flowtime_core.errors import InvalidInputError, TooLargeError, quoted
from flowtime_formats.documents import bounds
from flowtime_formats.documents.text import UnknownFormatError
from flowtime_formats.workflows.imported import import_jobs
from flowtime_formats.workflows.job import Job, add_parents, is_profile_read
from flowtime_formats.workflows.result import WorkflowFile

_CHUNK = 2**20
_MAX_TAG_BYTES = 4 * 2**20
_JOB_TAGS = ("job", "dax", "dag")

Attributes = dict[str, str]
Program = tuple[str | None, str | None, str | None]  # namespace, name, version


def read_dax(text: str) -> WorkflowFile:
    reader = _Reader()
    reader.parse(text)
    for job, program in zip(reader.jobs, reader.programs, strict=True):
        job.fill_from(reader.executables.get(program, {}))
    add_parents(reader.jobs, reader.parents_of)
    return import_jobs("dax", reader.jobs, files_add_edges=True)


class _Reader:
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.programs: list[Program] = []
        self.executables: dict[Program, dict[str, str]] = {}
        self.parents_of: defaultdict[str, list[str]] = defaultdict(list)
        self._depth = self._edges = self._elements = 0
        self._section = ""  # the tag of the root's child that is open
        self._parents: list[str] = []
        self._profile: dict[str, str] = {}
        self._profile_key: str | None = None
        self._profile_text: list[str] = []
        self._parser = expat.ParserCreate("utf-8")
        self._parser.buffer_text = True
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end

    def parse(self, text: str) -> None:
        # Space before the declaration is an error to expat; moving it keeps the lines' numbers.
        if text[0].isspace() and text.lstrip().startswith("<?xml"):
            space, _, rest = text.partition("<?xml")
            text = f"<?xml{space}{rest}"
        fed = 0
        try:
            for start in range(0, len(text), _CHUNK):
                chunk = text[start : start + _CHUNK].encode(errors="surrogatepass")
                self._parser.Parse(chunk, False)
                fed += len(chunk)
                # Expat scans an unfinished tag again with every chunk.
                if fed - self._parser.CurrentByteIndex > _MAX_TAG_BYTES:
                    raise TooLargeError(
                        f"{self._place}a tag or comment is over {_MAX_TAG_BYTES >> 20} MiB"
                    )
            self._parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise InvalidInputError(
                f"line {error.lineno}, column {error.offset + 1}: "
                f"invalid XML: {expat.ErrorString(error.code)}",
                code="invalid_syntax",
            ) from None

    @property
    def _place(self) -> str:
        return f"line {self._parser.CurrentLineNumber}: "

    def _doctype(self, _name: str, system: str | None, _public: str | None, inline: int) -> None:
        if system is not None or inline:
            raise InvalidInputError(
                f"{self._place}XML entities and DTDs are not read; remove the DOCTYPE",
                code="invalid_syntax",
            )

    def _start(self, name: str, attributes: Attributes) -> None:
        self._depth += 1
        self._elements += 1
        if self._depth > bounds.MAX_DEPTH:
            raise bounds.too_deep(self._place)
        if self._elements > bounds.MAX_VALUES:
            raise bounds.over_limit("XML elements", bounds.MAX_VALUES)
        tag = name.rpartition(":")[2].lower()
        if self._depth == 1:
            if tag != "adag":
                raise UnknownFormatError(f"the XML's root is {quoted(name)}, not 'adag'")
        elif self._depth == 2:
            self._start_section(tag, attributes)
        elif tag == "parent" and self._section == "child":
            self._edges += 1
            bounds.check_edge_count(self._edges)
            self._parents.append(self._required(tag, attributes, "ref"))
        elif tag == "uses" and self._section in _JOB_TAGS:
            file = attributes.get("file") or attributes.get("name")
            self.jobs[-1].uses(attributes.get("link"), file, attributes.get("size"))
        elif tag == "profile" and self._depth == 3:
            self._start_profile(attributes)
        elif tag in ("job", "child", "parent"):
            raise self._misplaced(tag)

    def _start_section(self, tag: str, attributes: Attributes) -> None:
        self._section = tag
        self._profile = {}
        get = attributes.get
        program = (get("namespace"), get("name"), get("version", "1.0"))
        if tag in _JOB_TAGS:
            task = self._required(tag, attributes, "id")
            self.jobs.append(Job(task, get("name"), get("runtime"), tag != "job"))
            self.jobs[-1].asks("cpu", get("cores"))
            self.programs.append(program)
        elif tag == "executable":
            self._profile = self.executables.setdefault(program, {})
        elif tag == "child":
            self._parents = self.parents_of[self._required(tag, attributes, "ref")]
        elif tag == "parent":
            raise self._misplaced(tag)
        for named in (self.jobs, self.executables, self.parents_of):
            bounds.check_task_count(named)

    def _start_profile(self, attributes: Attributes) -> None:
        key = attributes.get("key", "")
        if is_profile_read(attributes.get("namespace", ""), key):
            self._profile_key, self._profile_text = key, []
            self._parser.CharacterDataHandler = self._profile_text.append

    def _end(self, _name: str) -> None:
        if self._depth == 3 and self._profile_key is not None:
            self._parser.CharacterDataHandler = None
            self._profile[self._profile_key] = "".join(self._profile_text)
            self._profile_key = None
        elif self._depth == 2 and self._profile and self._section in _JOB_TAGS:
            self.jobs[-1].fill_from(self._profile)
        self._depth -= 1

    def _required(self, tag: str, attributes: Attributes, name: str) -> str:
        if name not in attributes:
            raise InvalidInputError(f"{self._place}<{tag}> has no '{name}'")
        return attributes[name]

    def _misplaced(self, tag: str) -> InvalidInputError:
        home = "child" if tag == "parent" else "adag"
        return InvalidInputError(f"{self._place}<{tag}> must stand directly inside <{home}>")
