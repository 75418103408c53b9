"""Slow a video and its audio to a quarter of their speed: python slow_motion.py VIDEO OUTPUT"""

import sys

import mvfi_cli

report = mvfi_cli.interpolate_video(sys.argv[1], sys.argv[2], factor=4, slow=True, on_note=print)
print(f"{report.output}: {report.frames} frames, {report.interpolated_frames} of them interpolated")
