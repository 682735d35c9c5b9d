/** Whether the server answers, and the banner for when it does not. */

import { giveUp, knock, messageOf } from "./api.js";
import { byId, setText } from "./dom.js";
import { say, session, update, writeUrl } from "./state.js";

const PAUSE = 1000; // milliseconds between two knocks
const MOST_MISSES = 3; // A slow line may miss fewer, and its pictures must still come.

const address = /** @type {HTMLInputElement} */ (byId("address"));

// A server that was started again has a new token, and perhaps a new port.
address.onchange = () => {
  const url = URL.parse(address.value.trim());
  if (!url?.protocol.startsWith("http") || !url.searchParams.has("token")) {
    return say("Paste the whole URL that simlog view printed, with its token.");
  }
  writeUrl();
  url.hash = location.hash;
  location.assign(url);
};

/** For as long as the page is open. A stalled tunnel neither answers nor hangs up. */
export async function watchConnection() {
  for (let misses = 0; ; ) {
    try {
      await knock();
      misses = 0;
      if (session.lost) update(session, { lost: "" });
    } catch (error) {
      update(session, { lost: messageOf(error) });
      if (++misses >= MOST_MISSES) giveUp();
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
  }
}

export function renderConnection() {
  byId("lost").hidden = !session.lost;
  setText(byId("lost-text"), session.lost);
}
