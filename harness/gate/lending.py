"""What another tree than the working one gets of the files that git does not track.

It gets only those that the user has named, and as copies. Through a link, an old commit could
overwrite them. Any other may have been built from the head's sources, and would hide a change.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gradmark.errors import UsageError
from gradmark.gate.checkout import Checkout, make_folder
from gradmark.problems.description import Description, Scalar
from gradmark.user_files import named
from gradmark.user_files.paths import exists, files_in, is_code, located, real, within


class Loan:
    def __init__(self, checkout: Checkout, aside: Path) -> None:
        """The folder `aside` takes the copies that have no place in the checkout."""
        self.checkout, self._aside = checkout, aside
        self._root, self._working_root = checkout.root, checkout.working_root
        self.lent: list[str] = []
        self.renamed: dict[str, str] = {}  # parameters' values, as this side must be given them

    def lend_configured(self) -> None:
        for path in named.configured_paths(self.checkout.here):
            self._lend(path)

    def lend_named(self, texts: Iterable[str]) -> None:
        """`texts` are parameters' values, as the working tree spells them."""
        for text in dict.fromkeys(filter(str.isprintable, texts)):
            for path in named.paths_named([text], self.checkout.folders):
                self._lend(path)
            self._redirect(text)

    def with_common_paths(self, problem: Description) -> Description:
        """A default that is made from `__file__` must not tell the sides' cells apart."""
        parameters = {
            name: replace(each, default=self._common(each.default))
            for name, each in problem.parameters.items()
        }
        sizes = {
            size: {name: self._common(value) for name, value in values.items()}
            for size, values in problem.sizes.items()
        }
        return replace(problem, parameters=parameters, sizes=sizes)

    def _common(self, value: Scalar) -> Scalar:
        if not isinstance(value, str):
            return value
        text = self.checkout.as_in_working_tree(value)
        if text != value:
            self.renamed[text] = value
        return text

    def _lend(self, path: Path) -> None:
        relative = within(self._working_root, path)
        if not (self.checkout.is_ours and relative):
            return
        with _copying(path):
            if path.is_dir():
                has_copied = self._copy_folder(path, relative)
            else:
                has_copied = self._copy(relative, even_if_tracked=True)
        if has_copied:
            self._note(path)

    def _copy_folder(self, folder: Path, relative: Path) -> bool:
        copied = [
            self._copy(relative / file.relative_to(folder), even_if_tracked=False)
            for file in files_in(folder)
            if self._is_data_of(folder, file)
        ]
        make_folder(self._root / relative, self._root)
        return any(copied)

    def _is_data_of(self, folder: Path, file: Path) -> bool:
        """Its code would be the head's, and so may what a link leads to elsewhere in the tree."""
        if is_code(file):
            return False
        source = real(file)
        if source.is_relative_to(real(folder)) or source in self.checkout.tracked:
            return True
        return not source.is_relative_to(self._working_root)

    def _copy(self, relative: Path, *, even_if_tracked: bool) -> bool:
        """Returns whether it did. What the commit has stays, and so do its links."""
        target = real(self._root / relative)
        if os.path.lexists(target) or not target.is_relative_to(self._root):
            return False
        source = real(self._working_root / target.relative_to(self._root))
        if source in self.checkout.tracked:
            own = self.checkout.own(source)
            if own.is_file():  # a link to a tracked file must not lend the head's version
                source = own
            elif not even_if_tracked:
                return False
        if not (source.is_file() and make_folder(target.parent, self._root)):
            return False
        shutil.copy2(source, target)
        return True

    def _redirect(self, text: str) -> None:
        """An absolute path, or one that climbs out of the tree, would not lead to the copy."""
        here = self.checkout.here
        path = located(here, text)
        own = self._own_version(path)
        if own is None or own == located(self.checkout.own(here), text):
            return
        if exists(path) and not (exists(own) or self.checkout.is_ours):
            own = self._copy_aside(path)
        self.renamed[text] = f"{own}/" if text.endswith("/") else str(own)

    def _own_version(self, path: Path) -> Path | None:
        if relative := within(self._working_root, path):
            return self._root / relative
        if not exists(path):
            return None
        if path.is_file() and not is_code(path):
            return self._copy_aside(path)
        # A folder outside the tree may be of any size, and a program must stay where it is.
        return path

    def _copy_aside(self, path: Path) -> Path:
        with _copying(path):
            for file in files_in(path):
                target = self._aside / file.relative_to("/")
                if not target.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, target)
        self._note(path)
        return self._aside / path.relative_to("/")

    def _note(self, path: Path) -> None:
        if relative := within(self._working_root, path):
            name = os.path.relpath(self._working_root / relative, self.checkout.here)
        else:
            name = str(path)
        if name not in self.lent:
            self.lent.append(name)


@contextmanager
def _copying(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot copy {path} for the other side ({error}): if the disk is full, set TMPDIR to "
            f"another, or name less"
        ) from None
