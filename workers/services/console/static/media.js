// Revealing media, and stepping through a video.

import { all } from "./dom.js";

const videos = all(".viewer:has(.timeline)");
let revealed = false;
let current; // The video that the arrow keys step.

function load(image, changes = {}) {
  const url = new URL(image.src);
  for (const [name, value] of Object.entries({ ...changes, clear: revealed ? "1" : "" })) {
    url.searchParams.set(name, value);
  }
  image.src = url;
}

function reveal() {
  revealed = !revealed;
  document.body.classList.toggle("revealed", revealed);
  for (const button of all(".reveal span")) button.textContent = revealed ? "Blur" : "Reveal";
  for (const image of all(".screen img, .thumb img")) load(image);
}

function select(video) {
  current = video;
  for (const each of videos) each.classList.toggle("current", videos.length > 1 && each === video);
}

// Only the transcript moves. `scrollIntoView` would move the page too.
function showLine(line) {
  const list = line?.parentNode;
  if (list) list.scrollTop = line.offsetTop - (list.clientHeight - line.offsetHeight) / 2;
}

function showFrame(video, frame) {
  const dot = video.querySelector(`[data-time][data-show="${frame}"]`);
  if (!dot) return;
  video.dataset.frame = frame;
  for (const end of ["x1", "x2"]) video.querySelector(".playhead").setAttribute(end, dot.getAttribute("cx"));
  for (const time of all(".time", video)) time.textContent = dot.dataset.time;
  for (const image of all(".screen img", video)) load(image, { frame });
  for (const thumb of all(".thumb", video)) {
    if (thumb.classList.toggle("current", thumb.dataset.show === String(frame))) {
      thumb.parentNode.scrollLeft = thumb.offsetLeft - thumb.parentNode.clientWidth / 2;
    }
  }
}

function showMoment(video, frame) {
  showFrame(video, frame);
  const lines = all(`li[data-show="${frame}"]`, video);
  showLine(lines.find((line) => line.matches(".cited")) ?? lines[0]);
}

export function step(frames) {
  if (current) showMoment(current, Number(current.dataset.frame) + frames);
}

export function nextVideo() {
  select(videos[(videos.indexOf(current) + 1) % videos.length]);
  current?.scrollIntoView({ block: "nearest" });
}

export const currentVideo = () => current;

for (const video of videos) showFrame(video, video.dataset.frame);
for (const viewer of all(".viewer")) showLine(viewer.querySelector("li.cited"));
select(videos.find((video) => "cited" in video.dataset) ?? videos[0]);

document.addEventListener("click", ({ target }) => {
  if (target.closest(".reveal")) reveal();
  const video = videos.find((each) => each.contains(target));
  const moment = target.closest("[data-show]");
  if (!video) return;
  select(video);
  if (moment) (moment.matches("li") ? showFrame : showMoment)(video, moment.dataset.show);
});
