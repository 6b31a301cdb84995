"""Decodes every track of a video: each frame as a player displays it, the sound and the subtitles."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import av
import numpy as np
from av.container import InputContainer
from av.stream import Stream
from av.subtitles.subtitle import AssSubtitle
from av.video.reformatter import VideoReformatter
from cv2.typing import MatLike
from numpy.typing import NDArray
from PIL import Image

from models.media.decode.images import FRAME_PIXELS, check_size, fit
from models.media.decode.keyframes import SAMPLES, Candidate, signature
from models.media.decode.result import SAMPLE_RATE, Decoded, Unreadable
from models.media.limits import MAX_DURATION_S, MAX_SUBTITLE_BYTES, MAX_TRACKS, MAX_VIDEO_PIXELS

Decodable = av.VideoFrame | av.AudioFrame

# Without these, a playlist posing as a video makes FFmpeg read other files and URLs.
WHITELISTS = {
    "protocol_whitelist": "none",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,ogg,flv,asf",
}
# Deblocking is a sixth of the work, and leaving it out is invisible (about 40 dB).
DECODING = {"max_pixels": str(MAX_VIDEO_PIXELS), "skip_loop_filter": "all", "threads": "1"}
# Threads add work, so short files run side by side instead. A long one would keep its whole batch waiting.
LONG_S, THREADS = 60, 4
SILENT = 100  # A track whose peak is no higher than this, out of 32,768, is dropped.
# FFmpeg cannot decode it, but an iPhone records the same sound in an ordinary track beside it.
SPATIAL_AUDIO = "apple_apac"
UNSUPPORTED_SUBTITLES = "a subtitle track is made of pictures, or is in an unsupported format"
TOO_LONG = f"longer than the limit of {MAX_DURATION_S // 60} minutes"


def open_video(file: IO[bytes]) -> InputContainer:
    file.seek(0)
    try:
        return av.open(file, "r", options=DECODING, container_options=WHITELISTS)
    except av.FFmpegError:
        raise Unreadable("not an image or video in a supported format, or its header is damaged") from None


def has_footage(file: IO[bytes]) -> bool:
    """HEIF and AVIF files are MP4 containers, so a harmless still can hide a video track."""
    with suppress(Unreadable), open_video(file) as container:
        return any(stream.frames != 1 for stream in container.streams.video)
    return False


class Video:
    """Reads a container in one pass, and records its size, duration and errors in `decoded`."""

    def __init__(self, container: InputContainer, decoded: Decoded) -> None:
        self._container = container
        self._decoded = decoded
        self._start_s = (container.start_time or 0) / av.time_base
        self._sounds: dict[int, _AudioTrack] = {}
        self._subtitle_bytes = Counter[int]()

    def frames(self) -> Iterator[tuple[int, Candidate]]:
        """Yield each frame with the index of its track."""
        streams, decoded = self._container.streams, self._decoded
        if max(len(streams.video), len(streams.audio), len(streams.subtitles)) > MAX_TRACKS:
            raise Unreadable(f"more than the limit of {MAX_TRACKS} tracks")
        declared_s = (self._container.duration or 0) / av.time_base
        if declared_s > MAX_DURATION_S + max(self._start_s, 0):
            raise Unreadable(TOO_LONG)
        threads = THREADS if declared_s > LONG_S else 1
        videos = {each.index: _VideoTrack(each, threads) for each in streams.video if each.codec_context}
        self._sounds = {stream.index: _AudioTrack() for stream in streams.audio if stream.codec_context}
        unread = [stream.name for stream in (*streams.video, *streams.audio) if not stream.codec_context]
        if any(name != SPATIAL_AUDIO or not self._sounds for name in unread):
            decoded.error = "a track is in an unsupported codec"
        best = streams.best("video")
        for track, frame in self._decode({*videos, *self._sounds}):
            at_s = max(0.0, frame.time - self._start_s) if frame.time is not None else decoded.duration_s or 0
            if isinstance(frame, av.AudioFrame):
                self._sounds[track].add(frame, at_s)
                continue
            lasts_s = frame.duration * float(frame.time_base or 0)
            decoded.duration_s = max(decoded.duration_s or 0, at_s + lasts_s)
            video = videos[track]
            if decoded.width is None and best and track == best.index:
                decoded.width, decoded.height = video.displayed_size(frame)
            yield track, Candidate(at_s, video.signature(frame), partial(video.picture, frame))

    def save_sound(self, folder: Path) -> None:
        tracks = [track for sound in self._sounds.values() if (track := sound.mono()).max(initial=0) > SILENT]
        if tracks:
            np.savez(folder / "sound.npz", *tracks)
            self._decoded.sound = "sound.npz"

    def _decode(self, tracks: set[int]) -> Iterator[tuple[int, Decodable]]:
        reached_s = 0.0
        tick_s = [float(stream.time_base or 0) for stream in self._container.streams]
        for packet in self._container.demux():
            stream = cast(Stream, packet.stream)
            track = stream.index
            if packet.pts is not None:
                reached_s = max(reached_s, (packet.pts + (packet.duration or 0)) * tick_s[track])
            if packet.size and stream.type in ("subtitle", "data"):
                at_s = max(0.0, (packet.pts or 0) * tick_s[track] - self._start_s)
                error = self._read_cue(stream, packet, at_s)
                self._decoded.error = self._decoded.error or error
            if track not in tracks:
                continue
            try:
                frames = cast(list[Decodable], packet.decode())
            except av.FFmpegError:
                frames = None  # Players skip to what they can show, and so do we.
            if frames is None or packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                self._decoded.error = self._decoded.error or f"damaged or cut off at {reached_s:.1f} s"
            yield from ((track, frame) for frame in frames or ())
        declared_s = (self._container.duration or 0) / av.time_base
        if reached_s < declared_s - 0.5:
            raise Unreadable(f"cut off after {reached_s:.1f} of {declared_s:.1f} s")

    def _read_cue(self, stream: Stream, packet: "av.Packet[Any]", at_s: float) -> str | None:
        """Add a packet's subtitles to the result, or return why they cannot be read."""
        if stream.type == "data":
            # FFmpeg presents WebVTT in MP4 as plain data. ISO 14496-30 puts its text in these two boxes.
            return UNSUPPORTED_SUBTITLES if b"vttc" in bytes(packet) and b"payl" in bytes(packet) else None
        if not (stream.codec_context and stream.codec_context.codec.text_sub):
            return UNSUPPORTED_SUBTITLES
        self._subtitle_bytes[stream.index] += packet.size
        if self._subtitle_bytes[stream.index] > MAX_SUBTITLE_BYTES:
            return f"a subtitle track is over the limit of {MAX_SUBTITLE_BYTES // 1000} kB"
        try:
            texts = [cue.dialogue.decode() for cue in cast(list[AssSubtitle], packet.decode())]
        except (av.FFmpegError, UnicodeDecodeError):
            return f"a subtitle track is damaged at {at_s:.1f} s"
        self._decoded.subtitles.setdefault(stream.index, []).extend((at_s, text) for text in texts)
        return None


class _VideoTrack:
    def __init__(self, stream: av.VideoStream, threads: int) -> None:
        check_size(stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS)
        stream.codec_context.options = {**DECODING, "threads": str(threads), "thread_type": "frame+slice"}
        self._aspect = stream.sample_aspect_ratio or 1
        # A reformatter caches its scaler for one size, so each output size has its own.
        self._sampler, self._converter = VideoReformatter(), VideoReformatter()

    def signature(self, frame: av.VideoFrame) -> MatLike:
        samples = self._sampler.reformat(frame, SAMPLES, SAMPLES, "yuv444p", interpolation="POINT", threads=1)
        rows = np.frombuffer(b"".join(samples.planes), np.uint8).reshape(3 * SAMPLES, -1)
        return signature(rows[:, :SAMPLES])

    def displayed_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        width, height = self._stretched(frame)
        return (height, width) if round(frame.rotation / 90) % 2 else (width, height)

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        size = fit(*self._stretched(frame), FRAME_PIXELS)
        plane = self._converter.reformat(frame, *size, "rgb0", interpolation="AREA", threads=1).planes[0]
        picture = Image.frombuffer("RGBX", size, cast(bytes, plane), "raw", "RGBX", plane.line_size, 1)
        if matrix := frame.side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = np.frombuffer(cast(bytes, matrix), np.int32)[:5].tolist()
            if a * d < b * c:  # A negative determinant means that the picture is mirrored.
                picture = picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            picture = picture.rotate(frame.rotation, expand=True)
        return picture

    def _stretched(self, frame: av.VideoFrame) -> tuple[int, int]:
        return max(1, round(frame.width * self._aspect)), frame.height


class _AudioTrack:
    def __init__(self) -> None:
        self._samples = bytearray()  # Interleaved 16-bit stereo.
        self._setup: tuple[str, str, int] | None = None

    def add(self, frame: av.AudioFrame, at_s: float) -> None:
        heard_s = len(self._samples) / (4 * SAMPLE_RATE)
        if max(at_s, heard_s) > MAX_DURATION_S:
            raise Unreadable(TOO_LONG)
        if at_s - heard_s > 0.2:  # Fill a gap in the track with silence.
            self._samples += bytes(4 * round((at_s - heard_s) * SAMPLE_RATE))
        if self._setup != (setup := (frame.format.name, frame.layout.name, frame.sample_rate)):
            self._setup, self._resampler = setup, av.AudioResampler("s16", "stereo", SAMPLE_RATE)
        for piece in self._resampler.resample(frame):
            self._samples += memoryview(piece.planes[0])[: 4 * piece.samples]

    def mono(self) -> NDArray[np.int16]:
        """Channels in opposite phase cancel in a sum, so then their difference is taken."""
        left, right = np.frombuffer(self._samples, np.int16).reshape(-1, 2).T // 2
        return max(left + right, left - right, key=lambda mix: np.abs(mix).sum())
