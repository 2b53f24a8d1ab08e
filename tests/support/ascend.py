"""vllm-ascend's Python, from the package index."""

import io
import zipfile

from mlu_patcher.source.fetch.index import default_index_url
from mlu_patcher.source.fetch.links import parse_page
from mlu_patcher.source.fetch.settings.followed import read_installers
from mlu_patcher.source.fetch.web import Client


def download_ascend(version, folder):
    installer = read_installers(print)[0]
    client = Client(installer)
    page = (installer.indexes[0].url or default_index_url()).rstrip("/") + "/vllm-ascend/"
    files = client.get(page, {}, lambda got: parse_page(got.url, got.read(1 << 26), got.header("Content-Type")))
    url = next(file.url for file in files if file.filename.startswith(f"vllm_ascend-{version}-"))
    with zipfile.ZipFile(io.BytesIO(client.get(url, {}, lambda answer: answer.read(1 << 30)))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
