// Choosing a period by dragging across a chart.

import { h, redraw } from "./dom.js";

const LEAST_DRAG = 4;

let drag = null;

/**
 * Gives a chart's handlers, and the rectangle that shows the choice. `choose` gets the ends as shares of the plot,
 * which lies between `left` and `right`, and `click` gets the share at which a press did not move.
 */
export function dragging(name, { left, right, top, bottom }, choose, click = () => {}) {
  const pixel = ({ clientX, currentTarget }) => clientX - currentTarget.getBoundingClientRect().left;
  const place = (pointer) => Math.min(right, Math.max(left, pixel(pointer)));
  const isDragged = () => drag?.name === name && Math.abs(drag.to - drag.from) >= LEAST_DRAG;
  const handlers = {
    onpointerdown(press) {
      if (!press.button && pixel(press) >= left) drag = { name, from: place(press), to: place(press) };
    },
    onpointermove(move) {
      if (drag?.name !== name) return;
      if (!move.buttons) return void (drag = null);
      drag.to = place(move);
      // Not before, or a link in the chart could not be clicked.
      if (isDragged()) move.currentTarget.setPointerCapture(move.pointerId);
      redraw();
    },
    ondragstart: (start) => start.preventDefault(),
    onpointercancel: () => void (drag = null),
    onpointerup() {
      if (drag?.name !== name) return;
      const [ends, act] = [[drag.from, drag.to].sort((a, b) => a - b), isDragged() ? choose : click];
      drag = null;
      act(...ends.map((end) => (end - left) / (right - left)));
      redraw();
    },
  };
  const shape = isDragged() && { x: Math.min(drag.from, drag.to), width: Math.abs(drag.to - drag.from), y: top, height: bottom - top };
  return [handlers, shape && h("rect.selection", shape)];
}
