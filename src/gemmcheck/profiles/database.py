"""The library of precision profiles: built in, learned from runs, and the user's own."""

from collections.abc import Sequence
from pathlib import Path

from gemmcheck.baselines.journal import append_entry, read_entries
from gemmcheck.errors import InputError
from gemmcheck.profiles.builtin import builtin_profiles
from gemmcheck.profiles.exchange import parse_profiles, read_profiles, write_profiles
from gemmcheck.profiles.profile import HardwareProfile

_FOLDER = "profiles"


class BaselineDB:
    """Profiles by name. With a `store` folder, its baselines are among them and changes are kept there."""

    def __init__(self, store: str | Path | None = None) -> None:
        self._store = None if store is None else Path(store)
        self._profiles = {profile.name: profile for profile in builtin_profiles()}
        self._learned: dict[str, HardwareProfile] = {}
        if self._store is None:
            return
        if (self._store / "revisions").exists() or (self._store / "comparisons").exists():
            from gemmcheck.profiles.learned import learned_profiles  # needs pyarrow

            self._learned = {profile.name: profile for profile in learned_profiles(self._store)}
        for entry in read_entries(self._store / _FOLDER):
            self._apply([HardwareProfile.from_dict(data) for data in entry["added"]], entry["removed"])

    def list_profiles(self) -> list[str]:
        """Every profile's name, in order."""
        return sorted(self._profiles.keys() | self._learned.keys())

    def get_profile(self, name: str) -> HardwareProfile | None:
        """The profile with this name, or None."""
        return self._learned.get(name) or self._profiles.get(name)

    def find_profiles(
        self, gpu_arch: str | None = None, precision_mode: str | None = None, tp_degree: int | None = None
    ) -> list[HardwareProfile]:
        """The profiles that match everything given, ignoring case, in name order."""
        return [
            profile
            for _, profile in sorted((self._profiles | self._learned).items())
            if (not gpu_arch or profile.gpu_arch.casefold() == gpu_arch.casefold())
            and (not precision_mode or profile.precision_mode.casefold() == precision_mode.casefold())
            and tp_degree in (None, profile.tp_degree)
        ]

    def add_profile(self, profile: HardwareProfile) -> None:
        """Adds a profile, in place of any that has its name."""
        self._refuse_baseline(profile.name)
        self._change(added=parse_profiles({"profiles": [profile.to_dict()]}))

    def remove_profile(self, name: str) -> bool:
        """Removes a profile, and tells whether there was one."""
        self._refuse_baseline(name)
        if found := name in self._profiles:
            self._change(removed=[name])
        return found

    def export_json(self, path: str | Path) -> None:
        """Write every profile to a file that `import_json` reads."""
        write_profiles(Path(path), self.find_profiles())

    def import_json(self, path: str | Path) -> int:
        """Adds all of the file's profiles or none, bar copies of baselines, and returns their count."""
        profiles = [profile for profile in read_profiles(Path(path)) if profile.name not in self._learned]
        self._change(added=[profile for profile in profiles if profile != self.get_profile(profile.name)])
        return len(profiles)

    def _refuse_baseline(self, name: str) -> None:
        if name in self._learned:
            raise InputError(f"{name!r} is a baseline of stored runs; `baseline-db accept` restarts it")

    def _change(self, added: Sequence[HardwareProfile] = (), removed: Sequence[str] = ()) -> None:
        if self._store is not None and (added or removed):
            entry = {"added": [profile.to_dict() for profile in added], "removed": removed}
            append_entry(self._store / _FOLDER, entry)
        self._apply(added, removed)

    def _apply(self, added: Sequence[HardwareProfile], removed: Sequence[str]) -> None:
        self._profiles |= {profile.name: profile for profile in added}
        for name in removed:
            self._profiles.pop(name, None)
