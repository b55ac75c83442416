"""The progress file, which several notebooks share. Trouble with it never stops a lab."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.course.progress.format import Achievements, Damaged, TooNew

NAME = "warplab-progress.json"
LOCK_SECONDS = 5.0


def is_turned_off() -> bool:
    words = ("off", "0", "no", "false", "none")
    return os.environ.get("WARPLAB_PROGRESS", "").strip().lower() in words


class ProgressFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self.trouble: str | None = None
        """Why it was last left alone, until a save works again."""
        self.awaits_upload = False
        """Whether it has been written since `drive.upload` last worked."""
        self._backup = folder / ".warplab-progress.backup"
        self._unsaved = Achievements()

    def read(self) -> Achievements:
        """With whatever this process could not save."""
        try:
            try:
                return self._load() | self._unsaved
            except Damaged:
                with self._locked():
                    return self._load_or_mend() | self._unsaved
        except (OSError, TooNew) as error:
            self._give_up(error)
            return self._unsaved

    def add(self, news: Achievements) -> None:
        self._unsaved |= news
        try:
            with self._locked():
                before = self._load_or_mend()
                if (after := before | self._unsaved) != before:
                    self._save(after)
        except (OSError, TooNew) as error:
            self._give_up(error)
        else:
            self._unsaved, self.trouble = Achievements(), None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_name(".warplab-progress.lock"), timeout=LOCK_SECONDS)
        try:
            # A mounted drive may have no locks, and saving without one beats not saving.
            with suppress(NotImplementedError):
                lock.acquire()
        except Timeout:
            raise OSError("another notebook has it locked") from None
        try:
            yield
        finally:
            lock.release()

    def _load(self) -> Achievements:
        try:
            return Achievements.from_json(self.path.read_bytes())
        except FileNotFoundError:
            return Achievements()

    def _load_or_mend(self) -> Achievements:
        try:
            return self._load()
        except Damaged as damage:
            names = (self.path.with_suffix(f".damaged-{number}.json") for number in count(1))
            aside = self.path.rename(next(name for name in names if not name.exists()))
            print(f"warplab: {NAME} is damaged ({damage}). It is kept as {aside.name}.", end=" ")
        try:
            restored = Achievements.from_json(self._backup.read_bytes())
        except (OSError, Damaged, TooNew):
            print("There is no backup, so run your labs again to record their passes.")
            return Achievements()
        print("Your progress is restored from the copy made at the last save.")
        self._unsaved = restored | self._unsaved
        self._save(restored)
        return restored

    def _save(self, achievements: Achievements) -> None:
        # Renaming over it would get round its permissions.
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise PermissionError("it is read-only")
        data = achievements.to_json().encode()
        write_whole(Path(os.path.realpath(self.path)), data)
        self.awaits_upload = True
        with suppress(OSError):
            write_whole(self._backup, data)

    def _give_up(self, error: Exception) -> None:
        if not self.trouble:
            self.trouble = getattr(error, "strerror", None) or str(error)
            print(
                f"warplab: progress is not being saved, and {self.path} is left as it is:"
                f" {self.trouble}. Checks still work. WARPLAB_PROGRESS can name another folder."
            )
