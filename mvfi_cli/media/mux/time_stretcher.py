"""Changing the speed of audio at constant pitch, along any retiming.

This is waveform similarity overlap-add (WSOLA). The output is a sum of windowed grains, two hops long and one hop
apart. Each is read near the source position that the retiming gives for it, so errors do not accumulate. FFmpeg's
atempo cannot follow a ramp: it applies a new tempo only to what it has not yet buffered.

Plain WSOLA repeats a transient in slow motion, and skips it at high speed. Here the grains around an onset are read at
normal speed, so that it sounds once and exactly at its output time, and all other grains avoid it.
"""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mvfi_cli.common.timeline import round_half_up
from mvfi_cli.media.mux.stream_copier import Retiming

_HOPS_PER_SECOND = 50  # the search range is one hop, which covers a period of 50 Hz
_BLOCKS_PER_HOP = 8  # onsets are detected in blocks of 2.5 ms
_HISTORY_BLOCK_COUNT = 12  # longer than a pitch period, so that the pulses of a voice are not onsets
_ONSET_ENERGY_RATIO = 6
_MIN_ONSET_ENERGY = 1e-7  # the mean squared difference of adjacent samples
_ONSET_HOLD_HOPS = 2  # how long after an onset the speed stays normal
_MIN_ONSET_SPACING_HOPS = 4  # the hold, the search range and half a grain


class _Onset(NamedTuple):
    source_index: int
    output_index: int
    energy: float


class TimeStretcher:
    """Stretches one track, whose first sample has `start_index`, in bounded memory.

    Source indices count samples from `retiming.zero_time`, and output indices from output time 0. Samples are float32
    arrays shaped (samples, channels). Both methods yield blocks of output, each with the index of its first sample.
    """

    def __init__(self, retiming: Retiming, sample_rate: int, channel_count: int, start_index: int) -> None:
        self._retiming = retiming
        self._sample_rate = sample_rate
        self._stop_index = None if retiming.stop is None else round((retiming.stop - retiming.zero_time) * sample_rate)
        self._block_size = sample_rate // (_HOPS_PER_SECOND * _BLOCKS_PER_HOP)
        self._hop = self._block_size * _BLOCKS_PER_HOP
        self._fade_in = (np.sin(np.linspace(0, np.pi / 2, self._hop, endpoint=False, dtype=np.float32)) ** 2)[:, None]
        self._buffer = np.zeros((0, channel_count), np.float32)
        self._buffer_start = start_index
        self._pending_chunks: list[np.ndarray] = []
        self._source_end = start_index
        """The source index after `_buffer` and `_pending_chunks`."""
        self._analyzed_end = start_index
        self._block_energies = np.zeros(_HISTORY_BLOCK_COUNT)
        self._output_index = self._to_output_index(start_index)
        self._grain_center = start_index
        """The source index at the center of the last grain, which is output at `_output_index`."""
        self._onsets = deque([_Onset(start_index, self._output_index, 0)])
        self._required_end = self._compute_required_end()

    def push_samples(self, index: int, samples: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Add `samples` at the source index `index`. A gap since the previous call becomes silence."""
        for gap_start in range(self._source_end, index, self._sample_rate):
            gap_size = min(self._sample_rate, index - gap_start)
            yield from self._append_chunk(np.zeros((gap_size, samples.shape[1]), np.float32))
        yield from self._append_chunk(np.nan_to_num(samples, posinf=0, neginf=0))

    def flush_samples(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the remaining output, which ends exactly at the output time of the last sample's end."""
        self._analyze_pending_chunks()
        output_end = self._to_output_index(self._source_end)
        while self._output_index < output_end:
            index, samples = self._synthesize_hop()
            yield index, samples[: output_end - index]

    def _append_chunk(self, samples: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        if self._stop_index is not None:
            samples = samples[: max(0, self._stop_index - self._source_end)]
        self._pending_chunks.append(samples)
        self._source_end += len(samples)
        if self._source_end >= self._required_end:
            self._analyze_pending_chunks()
        while self._source_end >= self._required_end:
            yield self._synthesize_hop()
            self._required_end = self._compute_required_end()

    def _compute_required_end(self) -> int:
        """Return the source index up to which samples and onsets can affect the next grain."""
        lookahead = (_MIN_ONSET_SPACING_HOPS + 2) * self._hop
        return self._to_source_index(self._output_index + lookahead) + lookahead

    def _to_output_index(self, source_index: int) -> int:
        source_time = self._retiming.zero_time + Fraction(source_index, self._sample_rate)
        return round_half_up(self._retiming.to_output_time(source_time) * self._sample_rate)

    def _to_source_index(self, output_index: int) -> int:
        source_time = self._retiming.to_source_time(Fraction(output_index, self._sample_rate))
        return round_half_up((source_time - self._retiming.zero_time) * self._sample_rate)

    def _read_samples(self, start: int, end: int) -> np.ndarray:
        """Return the source samples from `start` to `end`, with silence outside the buffer."""
        offset = start - self._buffer_start
        samples = self._buffer[max(0, offset) : max(0, end - self._buffer_start)]
        if len(samples) == end - start:
            return samples
        leading_count = min(max(0, -offset), end - start)
        return np.pad(samples, ((leading_count, end - start - leading_count - len(samples)), (0, 0)))

    def _analyze_pending_chunks(self) -> None:
        """Move the pending chunks to the buffer, drop the samples that no grain can read, and detect onsets."""
        earliest_center = min(self._grain_center, self._to_source_index(self._output_index))
        unused_count = max(0, earliest_center - _MIN_ONSET_SPACING_HOPS * self._hop - self._buffer_start)
        self._buffer = np.concatenate([self._buffer, *self._pending_chunks])[unused_count:]
        self._buffer_start += unused_count
        self._pending_chunks.clear()

        start = self._analyzed_end
        block_count = (self._source_end - start) // self._block_size
        self._analyzed_end += block_count * self._block_size
        differences = np.diff(self._read_samples(start - 1, self._analyzed_end), axis=0)  # emphasizes attacks
        sample_energies = np.square(differences, dtype=float).sum(axis=1).reshape(block_count, self._block_size)
        energies = sample_energies.mean(axis=1)
        history = np.concatenate([self._block_energies, energies])
        self._block_energies = history[-_HISTORY_BLOCK_COUNT:]
        preceding_peaks = sliding_window_view(history, _HISTORY_BLOCK_COUNT)[:-1].max(axis=1)
        for block_index in np.flatnonzero(energies > _ONSET_ENERGY_RATIO * preceding_peaks + _MIN_ONSET_ENERGY):
            block = sample_energies[block_index]
            source_index = start + int(block_index * self._block_size + np.argmax(block >= block.max() / 4))
            self._add_onset(_Onset(source_index, self._to_output_index(source_index), energies[block_index]))

    def _add_onset(self, onset: _Onset) -> None:
        """Append `onset`. Of two onsets that are too close, in the source or in the output, the stronger is kept."""
        last_onset = self._onsets[-1]
        spacing = min(onset.source_index - last_onset.source_index, onset.output_index - last_onset.output_index)
        if spacing >= _MIN_ONSET_SPACING_HOPS * self._hop:
            self._onsets.append(onset)
        elif onset.energy > last_onset.energy:
            self._onsets[-1] = onset

    def _synthesize_hop(self) -> tuple[int, np.ndarray]:
        """Return the next hop of output: a cross-fade from the last grain to a new one."""
        hop = self._hop
        index = self._output_index
        self._output_index += hop
        continuation = self._read_samples(self._grain_center, self._grain_center + hop)
        min_center, max_center = self._compute_search_range()
        self._grain_center += hop
        if min_center <= self._grain_center <= max_center:
            return index, continuation
        candidates = self._read_samples(min_center - hop, max_center)
        self._grain_center = min_center + _find_best_offset(candidates, continuation)
        grain = self._read_samples(self._grain_center - hop, self._grain_center)
        return index, continuation + self._fade_in * (grain - continuation)

    def _compute_search_range(self) -> tuple[int, int]:
        """Return the lowest and the highest source index for the center of the grain at `_output_index`."""
        hop = self._hop
        hold_size = _ONSET_HOLD_HOPS * hop
        onsets = self._onsets
        while len(onsets) > 1 and onsets[1].output_index - hop <= self._output_index:
            onsets.popleft()
        min_center = self._to_source_index(self._output_index) - hop // 2
        upper_limit = self._source_end - hop
        for onset in list(onsets)[:2]:
            distance = self._output_index - onset.output_index
            if distance < -hop:
                upper_limit = min(upper_limit, onset.source_index - hop)
            elif distance <= hold_size:
                return onset.source_index + distance, onset.source_index + distance
            else:
                min_center = max(min_center, onset.source_index + hold_size)
        min_center = min(min_center, upper_limit - hop)
        return min_center, min_center + hop


def _find_best_offset(candidates: np.ndarray, template: np.ndarray) -> int:
    """Return the offset in `candidates` with the highest normalized correlation with `template`, over all channels."""
    offset_count = len(candidates) - len(template) + 1
    fft_size = 1 << len(candidates).bit_length()
    spectrum = np.fft.rfft(candidates, fft_size, axis=0) * np.fft.rfft(template, fft_size, axis=0).conj()
    correlations = np.fft.irfft(spectrum.sum(axis=1), fft_size)[:offset_count]
    cumulative_energies = np.cumsum(np.square(candidates, dtype=float).sum(axis=1))
    energies = cumulative_energies[len(template) - 1 :] - np.append(0, cumulative_energies[: offset_count - 1])
    # The floor keeps the FFT's rounding errors from winning in near silence.
    return int(np.argmax(correlations / np.sqrt(energies + 1e-6 * cumulative_energies[-1] + 1e-20)))
