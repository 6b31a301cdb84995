// Keyboard shortcuts, revealing media, and stepping through a video. Nothing here writes HTML.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const form = document.querySelector("#decision");
const TYPED_IN = "textarea, input:not([type=checkbox])";

// Media

let revealed = false;
let viewer = document.querySelector(".viewer:has(.timeline)");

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

function showFrame(chosen, frame) {
  const dot = chosen?.querySelector(`[data-time][data-show="${frame}"]`);
  if (!dot) return;
  viewer = chosen;
  viewer.dataset.frame = frame;
  for (const end of ["x1", "x2"]) viewer.querySelector(".playhead").setAttribute(end, dot.getAttribute("cx"));
  for (const time of all(".time", viewer)) time.textContent = dot.dataset.time;
  for (const image of all(".screen img", viewer)) load(image, { frame });
  for (const thumb of all(".thumb", viewer)) {
    if (thumb.classList.toggle("current", thumb.dataset.show === String(frame))) {
      thumb.parentNode.scrollLeft = thumb.offsetLeft - thumb.parentNode.clientWidth / 2;
    }
  }
}

for (const each of all(".viewer").reverse()) showFrame(each, each.dataset.frame);

document.addEventListener("click", ({ target }) => {
  if (target.closest(".reveal")) reveal();
  const moment = target.closest("[data-show]");
  if (moment) showFrame(moment.closest(".viewer"), moment.dataset.show);
});

// The decision

if (form) {
  const boxes = all("[name=label]", form);
  const { reason, save } = form.elements;
  const ticked = () => boxes.filter((box) => box.checked);
  let suggested = "";

  const describe = () => {
    const labels = ticked().map((box) => box.value);
    save.firstChild.textContent = labels.length ? `Label ${labels.join(", ")}` : "Approve";
    save.className = labels.length ? "primary violation" : "primary approve";
  };
  const suggest = () => {
    if (reason.value && reason.value !== suggested) return; // The reviewer's own words stay.
    reason.value = suggested = ticked().map((box) => box.dataset.reason).join(" ") || "It breaks no rule.";
  };
  const choose = (wanted) => {
    for (const box of boxes) box.checked = wanted(box);
    describe();
    suggest();
    reason.focus();
  };

  describe();
  for (const box of boxes) box.addEventListener("change", () => (describe(), suggest()));
  reason.addEventListener("focus", () => {
    suggest();
    if (reason.value === suggested) reason.select(); // So that typing replaces it.
  });
  form.elements.approve.addEventListener("click", () => choose(() => false));
  form.elements.agree?.addEventListener("click", () => choose((box) => box.parentNode.matches(".suspected")));
}

// A second press, while the first is on its way, would decide or teach twice.
document.addEventListener("submit", (event) => {
  if (document.body.classList.contains("busy")) event.preventDefault();
  document.body.classList.add("busy");
});
addEventListener("pageshow", () => document.body.classList.remove("busy"));

// Keys

function moveRow(step) {
  const rows = all("[data-row]");
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

const MOVES = {
  j: () => moveRow(1),
  k: () => moveRow(-1),
  ArrowRight: () => showFrame(viewer, Number(viewer?.dataset.frame) + 1),
  ArrowLeft: () => showFrame(viewer, Number(viewer?.dataset.frame) - 1),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "Escape") return target.blur();
  // A key that is held down must not decide one post after another.
  if (key === "Enter" && event.repeat) return event.preventDefault();
  if (key === "Enter" && form && target.matches("body, textarea, .reveal, .thumb")) {
    event.preventDefault();
    return form.elements.reason.focus();
  }
  if (target.matches(TYPED_IN)) return;
  const control = all("[data-key]").find((each) => each.dataset.key === key);
  if (!control && !MOVES[key]) return;
  event.preventDefault();
  if (!control) MOVES[key]();
  else if (control.matches(TYPED_IN)) control.focus();
  else if (!event.repeat) control.click();
});
