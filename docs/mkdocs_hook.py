"""A hook for MkDocs, which brings the pages from outside docs/ into the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {"index.md": "README.md", "datasets.md": "datasets/README.md", "changelog.md": "CHANGELOG.md"}
LICENCES = {"LICENSE": "LICENSE.txt", "datasets/LICENSE": "datasets/LICENSE.txt"}


def on_files(files, config):
    for name, source in PAGES.items():
        text, folder = (ROOT / source).read_text(encoding="utf-8"), source.removesuffix(Path(source).name)
        for target, page in (LICENCES | {path: page for page, path in PAGES.items()}).items():
            if target.startswith(folder):
                text = text.replace(f"]({target.removeprefix(folder)})", f"]({page})")
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    for source, name in LICENCES.items():
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))
    return files
