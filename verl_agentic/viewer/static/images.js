// Images, and the clicks on them.

import { el } from "dom";

/** A message's or a turn's `images` are indices into the tree's. */
export const pictures = ({ images, points }, sources) => images?.map((index) => picture(sources[index], points ?? []));

function picture(src, points) {
  const frame = el("div.picture");
  // A point is in the image's own pixels, which are known only once it has loaded.
  const mark = ({ target: { naturalWidth, naturalHeight } }) => {
    for (const [x, y] of points) {
      const place = { "--x": `${(100 * x) / naturalWidth}%`, "--y": `${(100 * y) / naturalHeight}%` };
      frame.append(el("i.click", { ...place, title: `${x}, ${y}` }));
    }
  };
  const alt = points.length ? "The last image, with this turn's clicks" : "An image that the model was shown";
  frame.append(el("img", { src, alt, onload: mark }));
  return frame;
}
