"""Codec profiles: the names that `--profile` takes, and the pixel formats that each allows."""

from typing import NamedTuple

from mvfi_cli.media.decode.source import Source
from mvfi_cli.media.frames.layout import Layout


class Profile(NamedTuple):
    """A profile of a codec family."""

    name: str
    """The value of `--profile`."""
    option_value: str
    """The value of the encoder's `profile` option."""
    pixel_formats: tuple[str, ...]
    decoder_name: str = ""
    """The name that FFmpeg reports for an input. Set only for the editing codecs."""

    def supports_layout(self, layout: Layout) -> bool:
        """Return whether the profile can store frames of `layout`."""
        return layout.pixel_format in self.pixel_formats


def _define_h26x_profile(name: str, chroma_formats: tuple[int, ...], bit_depths: tuple[int, ...]) -> Profile:
    suffixes = ["" if bit_depth == 8 else f"{bit_depth}le" for bit_depth in bit_depths]
    return Profile(name, name, tuple(f"yuv{chroma}p{suffix}" for chroma in chroma_formats for suffix in suffixes))


_PRORES_422 = ("yuv422p10le",)
_PRORES_444 = ("yuv444p10le", "yuva444p10le")
PROFILES_BY_FAMILY = {
    "prores": (  # in the order of FFmpeg's profile numbers
        Profile("proxy", "proxy", _PRORES_422, "Proxy"),
        Profile("lt", "lt", _PRORES_422, "LT"),
        Profile("standard", "standard", _PRORES_422, "Standard"),
        Profile("hq", "hq", _PRORES_422, "HQ"),
        Profile("4444", "4444", _PRORES_444, "4444"),
        Profile("4444xq", "4444xq", _PRORES_444, "XQ"),
    ),
    "dnxhr": (
        Profile("lb", "dnxhr_lb", ("yuv422p",), "DNXHR LB"),
        Profile("sq", "dnxhr_sq", ("yuv422p",), "DNXHR SQ"),
        Profile("hq", "dnxhr_hq", ("yuv422p",), "DNXHR HQ"),
        Profile("hqx", "dnxhr_hqx", ("yuv422p10le",), "DNXHR HQX"),
        Profile("444", "dnxhr_444", ("yuv444p10le", "gbrp10le"), "DNXHR 444"),
    ),
    "h264": (
        _define_h26x_profile("baseline", (420,), (8,)),
        _define_h26x_profile("main", (420,), (8,)),
        _define_h26x_profile("high", (420,), (8,)),
        _define_h26x_profile("high10", (420,), (10,)),
        _define_h26x_profile("high422", (422,), (8, 10)),
        _define_h26x_profile("high444", (444,), (8, 10)),
    ),
    "hevc": (
        _define_h26x_profile("main", (420,), (8,)),
        _define_h26x_profile("main10", (420,), (10,)),
        _define_h26x_profile("main12", (420,), (12,)),
        _define_h26x_profile("main422-10", (422,), (10,)),
        _define_h26x_profile("main422-12", (422,), (12,)),
        _define_h26x_profile("main444-8", (444,), (8,)),
        _define_h26x_profile("main444-10", (444,), (10,)),
        _define_h26x_profile("main444-12", (444,), (12,)),
    ),
}
_EDITING_FAMILIES_BY_DECODER = {"prores": "prores", "dnxhd": "dnxhr"}
_EDITING_LABELS = {"prores": "ProRes", "dnxhr": "DNxHR"}
_DEFAULT_PROFILE_NAMES = {"prores": ("hq", "4444"), "dnxhr": ("hq", "hqx", "444")}


def find_profile(family: str, name: str) -> Profile | None:
    """Return the profile of `family` called `name` by mvfi or by FFmpeg, in any letter case, or None."""
    for profile in PROFILES_BY_FAMILY.get(family, ()):
        if name and name.lower() in (profile.name, profile.option_value, profile.decoder_name.lower()):
            return profile
    return None


def select_default_profile(family: str, layout: Layout, source: Source | None) -> Profile | None:
    """Return the profile of `source` if it fits, else the usual one for `layout`. Only editing codecs have one."""
    names = list(_DEFAULT_PROFILE_NAMES.get(family, ()))
    if source and get_editing_family(source) == family:
        names.insert(0, source.profile)
    profiles = (find_profile(family, name) for name in names)
    return next((profile for profile in profiles if profile and profile.supports_layout(layout)), None)


def format_profile_option(profile: Profile, family: str, encoder: str) -> str:
    """Return the value of `encoder`'s `profile` option. The ProRes encoders share numbers, but not names."""
    if family == "prores" and encoder != "prores_ks":
        return str(PROFILES_BY_FAMILY[family].index(profile))
    return profile.option_value


def get_editing_family(source: Source) -> str | None:
    """Return `prores` or `dnxhr` if `source` has that codec, else None."""
    return _EDITING_FAMILIES_BY_DECODER.get(source.codec)


def describe_editing_codec(source: Source) -> str:
    """Return a label such as `ProRes LT` for a `source` that has an editing codec."""
    if source.profile == "DNXHD":
        return "DNxHD"
    label = _EDITING_LABELS[_EDITING_FAMILIES_BY_DECODER[source.codec]]
    return f"{label} {source.profile.removeprefix('DNXHR ')}".strip()
