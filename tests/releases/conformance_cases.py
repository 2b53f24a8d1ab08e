"""Settings, and the file that pip or uv takes with them.

In any text, `<a>` is the index of the place `a`, `<a/>` its folder listing, and `<me:pw@a>` has a login. `<site>` is
the plain server. `<tls>` has a certificate from the authority in ca.pem, `<tls-by-name>` is another such host, and
`<mtls>` also wants client.pem. The index is `<a>` unless a case names another, so nothing leaves the machine.
"""

import platform
from dataclasses import dataclass, field

from tests.support.sites import File, Place

V = "0.11.2"
SDIST = f"{V}.tar.gz"
NATIVE = f"{V}-cp38-abi3-manylinux1_{platform.machine()}"
if platform.machine() != "x86_64":
    NATIVE = NATIVE.replace("manylinux1", "manylinux2014")
PLAIN = f"{V}-cp38-abi3-linux_{platform.machine()}"
SECRET = "s3cret"
ME = f"me:{SECRET}"
REFUSES = "refuses"
ONLY_WHEELS = "[pip]\nonly-binary = ['vllm']"


@dataclass
class Case:
    """`pip` and `uv` are the outcomes, as `place version`. An installer with none is not run."""

    name: str
    places: dict  # A list stands for a Place with those files. Those named `local...` are folders.
    variables: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    pip: str | None = None
    uv: str | None = None
    version: str | None = V  # None for the newest.
    folder: str = "."
    wheel: str | None = None  # What mlu-patcher reads instead, since it sets `no-binary` aside and allows no sdist.
    as_dependency: bool = False  # uv installs the project's dependencies, so that its sources count.


def both(outcome):
    return {"pip": outcome, "uv": outcome}


def index(url, **keys):
    lines = [f"{key.replace('_', '-')} = {value}" for key, value in keys.items()]
    return "\n".join(["[[index]]", f"url = '{url}'", *lines, ""])


def project(sources, *indexes, more=""):
    head = f"[project]\nname = 'p'\nversion = '1'\ndependencies = ['vllm=={V}']\n{more}\n"
    return head + f"[tool.uv.sources]\nvllm = {sources}\n" + "".join(indexes).replace("[[index]]", "[[tool.uv.index]]")


def uv_formats(name, variables, settings, taken):
    """Whether uv takes the wheel, the sdist or None."""
    outcome = f"a {taken}" if taken else REFUSES
    return Case(name, {"a": [V, SDIST]}, variables, {"uv.toml": settings}, uv=outcome, wheel=f"a {V}")


def uv_pin(name, variables, settings, place):
    """Whether uv follows a pin to `b`."""
    text = project("{index = 'b'}", index("<b>", name="'b'", explicit="true"), more=f"[tool.uv]\n{settings}")
    return Case(name, {"a": [V], "b": [V]}, variables, {"pyproject.toml": text}, uv=f"{place} {V}", as_dependency=True)


def main(url):
    return {"PIP_INDEX_URL": url, "UV_DEFAULT_INDEX": url}


def extras(urls):
    return {"PIP_EXTRA_INDEX_URL": urls, "UV_INDEX": urls}


def links(location):
    return {"PIP_FIND_LINKS": location, "UV_FIND_LINKS": location}


def anchor(place, version, attributes=""):
    return f"<!DOCTYPE html><a href='{place}{File(version).filename}' {attributes}>x</a>"


ABC = {"a": [V], "b": [V], "c": [V]}
BETTER_ON_B = {"a": [V], "b": [f"{V}+m"]}
NO_DEFAULT = {"PIP_INDEX_URL": None, "UV_DEFAULT_INDEX": None}
USER_UV = "home/.config/uv/uv.toml"
OLD, NEW = "2025-01-01T12:00:00.123456Z", "2025-06-01T12:00:00Z"
AGES = {"a": [File(V, uploaded=OLD), File(f"{V}+new", uploaded=NEW)]}
VENDOR = index("<b>", name="'vendor'", explicit="true")
LOCKED = {"a": Place([V], login=ME)}
FORWARDING = {"a": Place([V], login=ME, strangers_to="b"), "b": [V]}
NETRC = {"home/.netrc": f"machine 127.0.0.1 login me password {SECRET}"}

FILES = [
    Case("the highest local build", {"a": [f"{V}+m.10", V, f"{V}+m.9"]}, **both(f"a {V}+m.10")),
    Case(
        "tags, then build tags",
        {"a": [SDIST, f"{V}-9-py3-none-any", *(NATIVE.replace("-", f"-{n}-", 1) for n in (2, 10)), NATIVE]},
        **both("a " + NATIVE.replace("-", "-10-", 1)),
    ),
    Case(
        "an sdist before a foreign wheel",
        {"a": Place([f"{V}-py3-none-win32", SDIST], gzips=True)},
        pip=f"a {SDIST}",
        wheel=REFUSES,
    ),
    Case("a local sdist before a wheel", {"a": [V, f"{V}+m.tar.gz"]}, uv=f"a {V}+m.tar.gz", wheel=f"a {V}"),
    Case("prefer-binary", {"a": [V, f"{V}+m.tar.gz"]}, {"PIP_PREFER_BINARY": "yes"}, pip=f"a {V}"),
    Case(
        "no-binary",
        {"a": [V, SDIST]},
        {"PIP_NO_BINARY": "numpy,vLLM"},
        {"pip.conf": "[global]\nonly-binary = :all:"},
        pip=f"a {SDIST}",
        wheel=f"a {V}",
    ),
    uv_formats("no-binary", {}, "[pip]\nno-binary = ['vllm']", SDIST),
    Case("only-binary", {"a": [SDIST]}, {"PIP_ONLY_BINARY": ":all:"}, {"uv.toml": "no-build = true"}, **both(REFUSES)),
    Case(
        "yanked, and for another Python",
        {"a": Place([V, File(f"{V}+a", yanked=True), File(f"{V}+b", requires_python=">=4")], is_html=True)},
        **both(f"a {V}"),
    ),
    Case("yanked but named", {"a": [File(V, yanked=True)]}, uv=f"a {V}"),
    Case("a yanked wheel", {"a": [File(V, yanked=True), File(f"{V}+a", yanked=True), SDIST]}, uv=f"a {V}"),
    uv_formats("a variable against wheels", {"UV_NO_BINARY": "1"}, "", SDIST),
    uv_formats("a variable that names vLLM", {"UV_NO_BINARY_PACKAGE": "numpy vllm"}, "no-build = true", SDIST),
    uv_formats("a false variable", {"UV_NO_BINARY": "0"}, "[pip]\nno-binary = ['vllm']", V),
    uv_formats("a variable over names", {"UV_NO_BUILD": "1"}, "no-binary-package = ['vllm']\n" + ONLY_WHEELS, SDIST),
    uv_formats("a false switch over names", {}, "no-binary = false\nno-binary-package = ['vllm']", V),
    uv_formats("`:none:` clears only its table", {}, "no-binary-package=['vllm']\n[pip]\nno-binary=[':none:']", SDIST),
    uv_formats("`:all:` absorbs a name", {}, "[pip]\nno-binary = [':all:', 'vllm']\nonly-binary = [':all:']", None),
    Case("an upper bound on Python", {"a": [V, File(f"{V}+a", requires_python="<3")]}, pip=f"a {V}", uv=f"a {V}+a"),
    Case("a wrong hash", {"a": [File(V, wrong_hash=True)]}, **both(REFUSES)),
    Case("purelib", {"a": [File(V, folder=f"vllm-{V}.data/purelib/")]}, uv=f"a {V}"),
    Case("the newest", {"a": [V, "0.9", "0.12rc1", "0.13-py3-none-win32"]}, version=None, **both(f"a {V}")),
    Case(
        "pre-releases",
        {"a": [V, "0.12rc1"]},
        {"PIP_PRE": "1", "UV_PRERELEASE": "allow"},
        version=None,
        **both("a 0.12rc1"),
    ),
    Case(
        "a cut-off",
        AGES,
        {"PIP_UPLOADED_PRIOR_TO": "2025-03-01T00:00:00Z", "UV_EXCLUDE_NEWER": "2025-01-01"},
        **both(f"a {V}"),
    ),
    Case(
        "a cut-off that vLLM is exempt from",
        AGES,
        files={"uv.toml": "exclude-newer = '5000 weeks'\nexclude-newer-package = { vllm = false }"},
        uv=f"a {V}+new",
    ),
    Case("a named pre-release", {"a": ["0.12rc1"]}, version="0.12rc1", uv="a 0.12rc1"),
    Case(
        "pre-releases are ruled out",
        {"a": ["0.12rc1"]},
        {"PIP_ONLY_FINAL": "vllm", "UV_PRERELEASE": "disallow"},
        version="0.12rc1",
        **both(REFUSES),
    ),
    Case("a cut-off with no upload times", {"a": [V]}, {"UV_EXCLUDE_NEWER": "P1D"}, uv=REFUSES),
    Case(
        "upload times on an HTML page",
        {"a": Place(AGES["a"], is_html=True)},
        {"PIP_UPLOADED_PRIOR_TO": "2025-03-01", "UV_EXCLUDE_NEWER": "2025-03-01"},
        pip=REFUSES,
        uv=f"a {V}",
    ),
    Case(
        "vLLM's cut-off, in capitals, before the index's",
        AGES,
        {"UV_DEFAULT_INDEX": "<none>"},
        {"uv.toml": "exclude-newer-package.vLLM = '2025-03-01'\n" + index("<a>", exclude_newer="false")},
        uv=f"a {V}",
    ),
    Case(
        "an index's cut-off for vLLM",
        AGES,
        {"UV_DEFAULT_INDEX": "<none>"},
        {"uv.toml": index("<a>", exclude_newer_package="{ vllm = '2025-03-01' }")},
        uv=f"a {V}",
    ),
    Case(
        "a flat index has no cut-off",
        {"a": [V], "b": [V]},
        {"UV_EXCLUDE_NEWER": "2020-01-01"},
        {"uv.toml": index("<b/>", format="'flat'")},
        uv=f"b {V}",
    ),
    Case(
        "pre-releases of vLLM, in capitals",
        {"a": [V, "0.12rc1"]},
        files={"uv.toml": "prerelease-package.vLLM = 'allow'"},
        version=None,
        uv="a 0.12rc1",
    ),
    Case("only a pre-release fits", {"a": [f"{V}-py3-none-win32", "0.12rc1"]}, version=None, **both("a 0.12rc1")),
    Case("a space in no-binary", {"a": [V, SDIST]}, {"PIP_NO_BINARY": "numpy, vllm"}, pip=f"a {V}"),
    Case(
        "a bound on Python with a star",
        {"a": [V, File(f"{V}+a", requires_python=">=4.*")]},
        pip=f"a {V}+a",
        uv=f"a {V}",
    ),
    Case("equal wheels on an index", {"a": [V, f"{V}-py2.py3-none-any"]}, uv=f"a {V}-py2.py3-none-any"),
    Case(
        "equal wheels in a folder",
        {"local": [V, f"{V}-py2.py3-none-any"]},
        links("local"),
        pip=f"local {V}-py2.py3-none-any",
        uv=f"local {V}",
    ),
]

INDEXES = [
    Case("the same file on three indexes", ABC, extras("<b> <c>"), pip=f"c {V}", uv=f"b {V}"),
    Case("a better file on a later index", {"a": [f"{V}+m"], "b": [V]}, extras("<b>"), pip=f"a {V}+m", uv=f"b {V}"),
    Case("an index that is named twice", ABC, {**extras("<b> <c> <b>/"), "PIP_TIMEOUT": "1e2"}, pip=f"c {V}"),
    Case(
        "the first match is a pre-release",
        {"a": [V], "b": ["0.12rc1"]},
        {**extras("<b>"), "UV_INDEX_STRATEGY": "unsafe-first-match"},
        version=None,
        uv="b 0.12rc1",
    ),
    Case("find-links on a server and in a folder", {"b": [V], "local": [V]}, links("local,<b/>"), uv=f"b {V}"),
    Case("find-links is no page", {"a": [V], "b": [f"{V}+m"]}, links("<b/>" + File(f"{V}+m").filename), uv=f"a {V}"),
    Case("[pip] has no index tables", ABC, files={"uv.toml": "[[pip.index]]\nurl = '<b>'"}, uv=f"a {V}"),
    Case("a relative XDG_CONFIG_HOME", ABC, {"XDG_CONFIG_HOME": "x"}, {"x/uv/uv.toml": index("<b>")}, uv=f"a {V}"),
    Case(
        "UV_CONFIG_FILE in UV_WORKING_DIR",
        ABC,
        {"UV_CONFIG_FILE": "other.toml", "UV_WORKING_DIR": "sub"},
        {"other.toml": index("<b>"), "sub/other.toml": index("<c>")},
        uv=f"c {V}",
    ),
    Case(
        "a project below a workspace's members",
        ABC,
        files={
            "pyproject.toml": "[tool.uv]\nextra-index-url = ['<b>']\nworkspace.members = ['p/*']",
            "p/x/y/pyproject.toml": "[project]\nname = 'y'\nversion = '1'\n[tool.uv]\nextra-index-url = ['<c>']",
        },
        folder="p/x/y",
        uv=f"c {V}",
    ),
    Case("the first index lacks the version", {"a": [V], "b": ["0.9"]}, extras("<b>"), uv=REFUSES),
    Case("the first index lists nothing", {"a": [V], "b": []}, extras("<b>"), uv=REFUSES),
    Case(
        "unsafe-first-match",
        {"a": [f"{V}+m"], "b": ["0.9"], "c": [V]},
        {**extras("<b> <c>"), "UV_INDEX_STRATEGY": "unsafe-first-match"},
        uv=f"c {V}",
    ),
    Case(
        "unsafe-best-match",
        {"a": [f"{V}+m"], "b": [V], "c": [f"{V}+m"], "d": Place([], status=401)},
        extras("<d> <b> <c>"),
        {"uv.toml": "[pip]\nindex-strategy = 'unsafe-best-match'"},
        uv=f"c {V}+m",
    ),
    Case("an index that refuses", {"a": [V], "b": Place([V], status=403)}, extras("<b>"), pip=f"a {V}", uv=REFUSES),
    Case("an index that is down", {"a": [V], "b": Place([V], status=503)}, extras("<b>"), uv=REFUSES),
    Case(
        "ignore-error-codes",
        {"a": [V], "b": Place([V], status=403)},
        files={"uv.toml": index("<b>", ignore_error_codes="[403]")},
        uv=f"a {V}",
    ),
    Case("find-links beside an index", {"a": [V], "local": [V]}, links("local"), pip=f"a {V}", uv=f"local {V}"),
    Case("a folder listing", {"a": [V], "b": [f"{V}+m"]}, links("<b/>"), **both(f"b {V}+m")),
    Case("find-links is the wheel", ABC, {"PIP_NO_INDEX": "on", **links(f"<b/>{File(V).filename}")}, pip=f"b {V}"),
    Case(
        "no-index",
        {"a": [f"{V}+m"], "local": [V]},
        files={"uv.toml": "no-index = true\nfind-links = ['local']"},
        folder="sub",
        uv=f"local {V}",
    ),
    Case("find-links, and a second index", {"a": [V], "b": [V]}, {**extras("<none>"), **links("<b/>")}, uv=f"b {V}"),
    Case(
        "find-links, and the best match",
        {"a": [f"{V}+m"], "b": [V], "local": [f"{V}+m"]},
        {**extras("<b>"), **links("local"), "UV_INDEX_STRATEGY": "unsafe-best-match"},
        uv=f"local {V}+m",
    ),
    Case(
        "three folders",
        {"local2": [V], "local1": [V], "local3": [V]},
        {"PIP_FIND_LINKS": "local2 local1 local3", "UV_FIND_LINKS": "local2,local1,local3"},
        **both(f"local1 {V}"),
    ),
    Case(
        "an index in a folder",
        {"a": [V], "local/vllm": [V, f"{V}+m"]},
        extras("file://<root>/local"),
        {"local/vllm/index.html": f"<!DOCTYPE html><a href='{File(V).filename}'>{File(V).filename}</a>"},
        **both(f"local/vllm {V}"),
    ),
    Case(
        "an index in a folder with no page",
        {"a": [V], "local/vllm": [f"{V}+m"]},
        extras("file://<root>/local"),
        **both(f"a {V}"),
    ),
    Case(
        "a page of the wrong type",
        {"a": [V], "b": Place([f"{V}+m"], is_html=True, page_type="application/octet-stream")},
        extras("<b>"),
        pip=f"a {V}",
        uv=REFUSES,
    ),
    Case(
        "a listing of the wrong type",
        {"a": [V], "b": Place([f"{V}+m"], page_type="text/plain")},
        links("<b/>"),
        pip=f"a {V}",
        uv=f"b {V}+m",
    ),
    Case("torch-backend", ABC, {"UV_TORCH_BACKEND": "cpu", "HTTPS_PROXY": "<site>"}, uv=f"a {V}"),
    Case("UV_ISOLATED", ABC, {"UV_ISOLATED": "1"}, {"uv.toml": index("<b>")}, uv=f"b {V}"),
    Case("a missing folder", ABC, links("nowhere"), pip=f"a {V}", uv=REFUSES),
    Case("a missing listing", ABC, links("<none/>"), uv=REFUSES),
    Case(
        "a flat index without vLLM", {"a": [V], "b": []}, files={"uv.toml": index("<b/>", format="'flat'")}, uv=f"a {V}"
    ),
    Case(
        "a cut-off spares find-links",
        {"local": [V]},
        {**links("local"), "UV_EXCLUDE_NEWER": "2020-01-01"},
        uv=f"local {V}",
    ),
    Case("pip's cut-off with no upload times", {"a": [V]}, {"PIP_UPLOADED_PRIOR_TO": "P1D"}, pip=REFUSES),
    Case(
        "an index's own cut-off",
        AGES,
        {"UV_DEFAULT_INDEX": "<none>"},
        {"uv.toml": index("<a>", exclude_newer="'2025-03-01'")},
        uv=f"a {V}",
    ),
    Case(
        "the best match is an sdist",
        {"a": [V], "b": [SDIST]},
        {**extras("<b>"), "UV_INDEX_STRATEGY": "unsafe-best-match"},
        uv=f"b {SDIST}",
        wheel=f"a {V}",
    ),
    Case(
        "the best match does not fit",
        {"a": [V], "b": [f"{V}-py3-none-win32"]},
        {**extras("<b>"), "UV_INDEX_STRATEGY": "unsafe-best-match"},
        uv=f"a {V}",
    ),
    Case(
        "the best match, and an index that is down",
        {"a": [V], "b": Place([V], status=503)},
        {**extras("<b>"), "UV_INDEX_STRATEGY": "unsafe-best-match"},
        uv=REFUSES,
    ),
    Case(
        "tables before extra-index-url",
        ABC,
        files={"uv.toml": "extra-index-url=['<b>']", USER_UV: index("<c>")},
        uv=f"c {V}",
    ),
    Case(
        "two defaults",
        ABC,
        NO_DEFAULT,
        files={"uv.toml": "index-url='<b>'", USER_UV: index("<c>", default="true")},
        uv=f"c {V}",
    ),
    Case(
        "the URL's login before the variables'",
        LOCKED,
        {"UV_DEFAULT_INDEX": "c=<me:no@a>", "UV_INDEX_C_USERNAME": "me", "UV_INDEX_C_PASSWORD": SECRET},
        uv=REFUSES,
    ),
    Case(
        "uv.toml before pyproject.toml",
        ABC,
        files={"uv.toml": index("<b>"), "pyproject.toml": "[tool.uv]\nextra-index-url=['<c>']"},
        uv=f"b {V}",
    ),
    Case(
        "a project with no settings",
        ABC,
        files={"uv.toml": index("<b>"), "sub/pyproject.toml": "[project]\nname='a'\nversion='1'"},
        folder="sub",
        uv=f"b {V}",
    ),
    Case(
        "the search starts at the project",
        ABC,
        files={
            "sub/uv.toml": index("<b>"),
            "pyproject.toml": "[project]\nname='a'\nversion='1'\n[tool.uv]\nextra-index-url=['<c>']",
        },
        folder="sub",
        uv=f"c {V}",
    ),
    Case(
        "a pyproject.toml that is no project",
        ABC,
        files={"sub/uv.toml": index("<b>"), "pyproject.toml": "[tool.ruff]"},
        folder="sub",
        uv=f"b {V}",
    ),
    uv_formats("no-binary-package", {}, "no-binary-package=['vllm']", SDIST),
    Case(
        "no wheels but vLLM's",
        {"a": [V, SDIST]},
        files={"uv.toml": "[pip]\nno-binary=[':all:']\nonly-binary=['vllm']"},
        uv=f"a {V}",
    ),
    Case(
        "no sdists but vLLM's",
        {"a": [V, SDIST]},
        files={"uv.toml": "[pip]\nonly-binary=[':all:']\nno-binary=['vllm']"},
        uv=f"a {SDIST}",
        wheel=f"a {V}",
    ),
    Case("UV_OFFLINE", ABC, {"UV_OFFLINE": "1"}, uv=REFUSES),
    Case(
        "NO_PROXY and a proxy in a file", ABC, {"NO_PROXY": "127.0.0.1"}, {"uv.toml": "http-proxy='<site>'"}, uv=REFUSES
    ),
    Case(
        "no-proxy and a proxy in a variable",
        ABC,
        {"http_proxy": "<site>"},
        {"uv.toml": "no-proxy=['127.0.0.1']"},
        uv=REFUSES,
    ),
    Case(
        "a pin with no configuration",
        ABC,
        {"UV_NO_CONFIG": "1"},
        {"pyproject.toml": project("{ index = 'vendor' }", VENDOR)},
        as_dependency=True,
        uv=f"b {V}",
    ),
    Case(
        "a pin to a variable's index",
        ABC,
        {"UV_INDEX": "vendor=<c>"},
        {"pyproject.toml": project("{ index = 'vendor' }", VENDOR)},
        as_dependency=True,
        uv=f"c {V}",
    ),
    Case("a closer tag in find-links", {"a": [V], "local": [NATIVE]}, links("local"), uv=f"local {NATIVE}"),
    Case("a closer tag on the index", {"a": [NATIVE], "local": [V]}, links("local"), uv=f"a {NATIVE}"),
    Case("plain linux or manylinux", {"a": [NATIVE, PLAIN]}, pip=f"a {PLAIN}", uv=f"a {NATIVE}"),
    Case("a flat index that is not there", ABC, files={"uv.toml": index("<none/>", format="'flat'")}, uv=REFUSES),
    Case(
        "ignore-error-codes for a server's error",
        {"a": [V], "b": Place([V], status=503)},
        files={"uv.toml": index("<b>", ignore_error_codes="[503]")},
        uv=f"a {V}",
    ),
    Case(
        "find-links is a wheel, and a listing",
        ABC,
        {"PIP_NO_INDEX": "1", **links(f"<c/> <b/>{File(V).filename}")},
        pip=f"c {V}",
    ),
    Case(
        "a local page before a folder",
        {"local1": [V], "local2": [V]},
        links("local2/page.HTML local1"),
        {"local2/page.HTML": anchor("", V)},
        pip=f"local2 {V}",
    ),
    Case(
        "a local page with no suffix",
        BETTER_ON_B,
        links("b/page"),
        {"b/page": anchor("<b/>", f"{V}+m")},
        pip=f"a {V}",
        uv=f"b {V}+m",
    ),
    Case(
        "yanked in find-links",
        BETTER_ON_B,
        links("b/page.html"),
        {"b/page.html": anchor("<b/>", f"{V}+m", "data-yanked=''")},
        pip=f"a {V}",
        uv=f"b {V}+m",
    ),
    Case(
        "yanked with no value",
        BETTER_ON_B,
        links("b/page.html"),
        {"b/page.html": anchor("<b/>", f"{V}+m", "data-yanked")},
        pip=f"b {V}+m",
    ),
    Case("find-links is a JSON page", BETTER_ON_B, links("<b>/vllm/"), pip=f"b {V}+m", uv=f"a {V}"),
    Case(
        "a project that uv does not manage",
        ABC,
        files={"pyproject.toml": project("{ index = 'vendor' }", VENDOR, more="[tool.uv]\nmanaged = false")},
        as_dependency=True,
        uv=f"a {V}",
    ),
    Case(
        "an empty alias takes nothing back",
        ABC,
        files={"pip.conf": "[global]\nindex-url = <b>\npypi-url ="},
        variables={"PIP_INDEX_URL": None, "HTTPS_PROXY": "<site>"},
        pip=f"b {V}",
    ),
    Case("a flat index", ABC, files={"uv.toml": index("<b/>", format="'flat'")}, uv=f"b {V}"),
    Case(
        "pip's files, sections and spellings",
        {**ABC, "d": [f"{V}+m"]},
        {"PIP_INDEX_URL": None, "XDG_CONFIG_DIRS": "<root>/etc", "PIP_CONFIG_FILE": None},
        {
            "etc/pip/pip.conf": "[install]\n--pypi_url = <b>\n[global]\nextra-index-url = <d>",
            "home/.pip/pip.conf": "[global]\nindex-url = <a>\n[download]\nindex-url = <c>",
            "home/.config/pip/pip.conf": "[global]\nExtra_Index_Url =",
        },
        pip=f"b {V}",
    ),
    Case("the project's file first", ABC, files={USER_UV: index("<b>"), "uv.toml": index("<c>")}, uv=f"c {V}"),
    Case(
        "uv joins variables and files",
        ABC,
        {"UV_INDEX": "<none>", "XDG_CONFIG_DIRS": "<root>/etc"},
        {"uv.toml": index("<none2>"), USER_UV: index("<none3>"), "etc/uv/uv.toml": index("<b>")},
        uv=f"b {V}",
    ),
    Case(
        "one name, two indexes",
        ABC,
        {"UV_INDEX": "vendor=<none>"},
        {"uv.toml": index("<b>", name="'vendor'") + index("<c>", name="'other'", explicit="true")},
        uv=f"a {V}",
    ),
    Case("an index by its name", ABC, {"UV_INDEX": "vendor"}, {"uv.toml": index("<c>") + VENDOR}, uv=f"b {V}"),
    Case("old and new variables", ABC, {"UV_INDEX_URL": "<b>"}, {"uv.toml": "index-url = '<c>'"}, uv=f"a {V}"),
    Case("an old variable and a table", ABC, {"UV_EXTRA_INDEX_URL": "<b>"}, {"uv.toml": index("<c>")}, uv=f"b {V}"),
    Case(
        "[pip] before the top level",
        ABC,
        NO_DEFAULT,
        {"uv.toml": "index-url = '<a>'", USER_UV: "[pip]\nindex-url = '<b>'"},
        uv=f"b {V}",
    ),
    Case("UV_NO_CONFIG", ABC, {"UV_NO_CONFIG": "true"}, {"uv.toml": index("<b>")}, uv=f"a {V}"),
    Case(
        "UV_CONFIG_FILE",
        ABC,
        {"UV_CONFIG_FILE": "other.toml"},
        {"uv.toml": index("<b>"), "other.toml": index("<c>")},
        uv=f"c {V}",
    ),
    Case("UV_PROJECT", ABC, {"UV_PROJECT": "sub"}, {"uv.toml": index("<b>"), "sub/uv.toml": index("<c>")}, uv=f"c {V}"),
    Case(
        "a pin",
        {**ABC, "local": [f"{V}+m"]},
        {"UV_INDEX": "<c>", **links("local")},
        {"pyproject.toml": project("{ index = 'vendor' }", VENDOR)},
        as_dependency=True,
        uv=f"b {V}",
    ),
    Case(
        "pins by marker",
        ABC,
        files={
            "pyproject.toml": project(
                """[{ index = 'c', marker = "os_name == 'nt'" }, { index = 'vendor', marker = "os_name != 'nt'" }]""",
                index("<c>", name="'c'"),
                VENDOR,
            )
        },
        as_dependency=True,
        uv=f"b {V}",
    ),
    uv_pin("a false variable for no-sources", {"UV_NO_SOURCES": "0"}, "no-sources = true", "a"),
    uv_pin("no-sources for vLLM", {"UV_NO_SOURCES_PACKAGE": "vllm"}, "", "a"),
    uv_pin("a false no-sources over names", {"UV_NO_SOURCES_PACKAGE": "vllm"}, "no-sources = false", "b"),
    Case(
        "no-sources",
        ABC,
        {"UV_NO_SOURCES": "1"},
        {"pyproject.toml": project("{ index = 'vendor' }", VENDOR)},
        as_dependency=True,
        uv=f"a {V}",
    ),
    Case(
        "a workspace's pin",
        ABC,
        files={
            "pyproject.toml": project("{ index = 'vendor' }", VENDOR, more="[tool.uv.workspace]\nmembers = ['s*']"),
            "sub/pyproject.toml": f"[project]\nname = 'sub'\nversion = '1'\ndependencies = ['vllm=={V}']",
        },
        folder="sub",
        as_dependency=True,
        uv=f"b {V}",
    ),
]

SERVERS = [
    Case(
        "two logins on one host",
        {"a": Place([f"{V}+m"], login=f"{ME}/@"), "b": Place([V], login=f"you:{SECRET}")},
        {**main(f"<{ME}%2F%40@a>"), **extras(f"<you:{SECRET}@b>"), "UV_INDEX_STRATEGY": "unsafe-best-match"},
        **both(f"a {V}+m"),
    ),
    Case("a wrong password", LOCKED, main(f"<me:not-{SECRET}@a>"), uv=REFUSES),
    Case("two indexes where one is wanted", ABC, main(f"<a> <{ME}@b>"), **both(REFUSES)),
    Case("a token", {"a": Place([V], login=f"{SECRET}:")}, main(f"<{SECRET}@a>"), uv=f"a {V}"),
    Case(
        "a token beside netrc",
        {"a": Place([V], login="token:")},
        {**main("<token@a>"), "PIP_KEYRING_PROVIDER": "disabled"},  # Else it depends on which keyring pip finds.
        NETRC,
        **both(f"a {V}"),
    ),
    Case("netrc beside another name", LOCKED, main("<you@a>"), NETRC, pip=f"a {V}"),
    Case("netrc", LOCKED, files=NETRC, **both(f"a {V}")),
    Case(
        "a named index's variables",
        LOCKED,
        {"UV_DEFAULT_INDEX": "my-corp=<a>", "UV_INDEX_MY_CORP_USERNAME": "me", "UV_INDEX_MY_CORP_PASSWORD": SECRET},
        uv=f"a {V}",
    ),
    Case(
        "the URL's name, and the variables' password",
        LOCKED,
        {"UV_DEFAULT_INDEX": "c=<me@a>", "UV_INDEX_C_USERNAME": "me", "UV_INDEX_C_PASSWORD": SECRET},
        uv=f"a {V}",
    ),
    Case(
        "the login of an index that is not asked",
        LOCKED,
        files={"uv.toml": index(f"<{ME}@a>", name="'other'", explicit="true")},
        uv=f"a {V}",
    ),
    Case(
        "the closer of two such logins",
        LOCKED,
        files={
            "uv.toml": index("<me:wrong@b>", name="'far'", explicit="true")
            + index(f"<{ME}@a>", name="'near'", explicit="true")
        },
        uv=f"a {V}",
    ),
    Case(
        "uv's store",
        LOCKED,
        files={
            "home/.local/share/uv/credentials/credentials.toml": "[[credential]]\nservice = '<site>/a'\n"
            f"username = 'me'\nscheme = 'basic'\npassword = '{SECRET}'"
        },
        uv=f"a {V}",
    ),
    Case(
        "a keyring",
        LOCKED,
        {**main("<me@a>"), "PIP_KEYRING_PROVIDER": "subprocess", "UV_KEYRING_PROVIDER": "subprocess"},
        **both(f"a {V}"),
    ),
    Case(
        "a keyring, and an index that passes strangers on",
        FORWARDING,
        {**main("<me@a>"), "UV_KEYRING_PROVIDER": "subprocess"},
        uv=f"a {V}",
    ),
    Case("netrc, and an index that passes strangers on", FORWARDING, files=NETRC, pip=f"a {V}", uv=f"b {V}"),
    Case(
        "netrc, and an index that hides from strangers",
        {"a": Place([V], login=ME, login_status=404)},
        files=NETRC,
        uv=f"a {V}",
    ),
    Case(
        "authenticate = always",
        FORWARDING,
        main("<none>"),
        {**NETRC, "uv.toml": index("<a>", authenticate="'always'")},
        uv=f"a {V}",
    ),
    Case("a keyring that is off", LOCKED, main("<me@a>"), uv=REFUSES),
    Case(
        "authenticate = never",
        LOCKED,
        main("<none>"),
        files={
            "home/.netrc": f"default login me password {SECRET}",
            "uv.toml": index("<a>", authenticate="'never'"),
        },
        uv=REFUSES,
    ),
    Case("an unknown authority", ABC, main("<tls>/a/simple"), **both(REFUSES)),
    Case(
        "a client certificate",
        ABC,
        {
            **main("<mtls>/a/simple"),
            "PIP_CERT": "ca.pem",
            "PIP_CLIENT_CERT": "client.pem",
            "SSL_CERT_FILE": "ca.pem",
            "SSL_CLIENT_CERT": "client.pem",
        },
        **both(f"a {V}"),
    ),
    Case(
        "the system's authorities",
        ABC,
        {**main("<tls>/a/simple"), "SSL_CERT_DIR": "<root>/authorities", "PIP_CERT": "other-ca.pem"},
        **both(f"a {V}"),
    ),
    Case(
        "a trusted host",
        ABC,
        {**main("<tls>/a/simple"), "PIP_TRUSTED_HOST": "x 127.0.0.1"},
        {"uv.toml": "allow-insecure-host = ['<tls>']"},
        **both(f"a {V}"),
    ),
    Case("pip has no wildcard", ABC, {**main("<tls>/a/simple"), "PIP_TRUSTED_HOST": "*"}, pip=REFUSES),
    Case(
        "a bundle in a variable, and another in the settings",
        ABC,
        {**main("<tls>/a/simple"), "REQUESTS_CA_BUNDLE": "ca.pem", "PIP_CERT": "other-ca.pem"},
        pip=f"a {V}",
    ),
    Case("another port is trusted", ABC, {**main("<tls>/a/simple"), "UV_INSECURE_HOST": "127.0.0.1:1"}, uv=REFUSES),
    Case(
        "a trusted host redirects",
        {"a": Place([V], moved_to="<tls-by-name>")},
        {**main("<tls>/a/simple"), "PIP_TRUSTED_HOST": "127.0.0.1", "UV_INSECURE_HOST": "127.0.0.1"},
        pip=REFUSES,
        uv=f"a {V}",
    ),
    Case(
        "a proxy's tunnel",
        ABC,
        {**main("https://mirror.invalid/a/simple"), "HTTPS_PROXY": "<proxy>", "SSL_CERT_FILE": "ca.pem"},
        **both(f"a {V}"),
    ),
    Case(
        "a certificate for another name",
        ABC,
        {**main("https://other.invalid/a/simple"), "https_proxy": "<proxy>", "SSL_CERT_FILE": "ca.pem"},
        **both(REFUSES),
    ),
    Case(
        "plain HTTP through a proxy",
        ABC,
        {**main("http://mirror.invalid/a/simple"), "PIP_PROXY": "<proxy>"},
        {"uv.toml": "http-proxy = '<proxy>'"},
        pip=REFUSES,
        uv=f"a {V}",
    ),
    Case("no_proxy", ABC, {"all_proxy": "<site>", "NO_PROXY": "x.invalid, 127.0.0.0/8"}, uv=f"a {V}"),
    Case("no-proxy-env", ABC, {"http_proxy": "<site>", "PIP_NO_PROXY_ENV": "1"}, pip=f"a {V}", uv=REFUSES),
]

CASES = [*FILES, *INDEXES, *SERVERS]
