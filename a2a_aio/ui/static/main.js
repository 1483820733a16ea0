// Joins the parts of the page, and shows what goes wrong.

import { allOf } from "./backend.js";
import { showCard, showMissingCard } from "./card.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { byId, sentence } from "./dom.js";
import { clearEvents } from "./events.js";
import { showTasks } from "./tasks.js";
import { isShown, scrollWithAnswer, show, watchViews } from "./views.js";

const composer = new Composer(showNotice);
const conversation = new Conversation(drawControls);
// What the notice's button does. A new token does the same.
let retry = null;

function showNotice(error, again = null) {
  retry = again;
  const advice = error.needsToken ? " Enter a token above to carry on." : "";
  byId("notice-text").textContent = sentence(error.message) + advice;
  byId("retry").hidden = !again;
  byId("notice").hidden = false;
  byId("token").ariaInvalid = String(Boolean(error.needsToken));
  if (error.needsToken) {
    byId("token").focus();
    byId("token").select();
  }
}

function hideNotice() {
  retry = null;
  byId("notice").hidden = true;
  byId("token").ariaInvalid = "false";
}

function drawControls() {
  const { isBusy, taskId } = conversation;
  if (!taskId && document.activeElement === byId("cancel")) byId("text").focus();
  byId("cancel").hidden = !taskId;
  // A button that is really disabled would drop the keyboard's focus.
  byId("send").ariaDisabled = String(isBusy);
  composer.isAnswering = Boolean(taskId) && !isBusy;
  refreshTasks();
}

function refreshTasks() {
  if (isShown("tasks")) showTasks((task) => draw(() => conversation.open(task)));
}

async function draw(work) {
  hideNotice();
  show("chat");
  scrollWithAnswer();
  await work().catch((error) => showNotice(error, restore));
}

const restore = () => draw(() => conversation.restore());

async function send() {
  if (conversation.isBusy) return;
  let draft = null;
  try {
    if (!(draft = await composer.take())) return;
    hideNotice();
    scrollWithAnswer();
    await conversation.send(draft.message);
  } catch (error) {
    if (error.wasRefused) draft.putBack();
    showNotice(error, error.wasRefused ? send : draft && restore);
  }
}

async function cancel() {
  hideNotice();
  await conversation.cancel().catch((error) => showNotice(error));
}

function pick(skill, example) {
  show("chat");
  composer.pick(skill, example);
}

async function loadCard() {
  try {
    const [card] = await allOf("card");
    showCard(card, pick);
    composer.skills = card.skills;
  } catch (error) {
    showMissingCard(error);
    if (byId("notice").hidden) showNotice(error, start);
  }
}

function start() {
  restore();
  loadCard();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
byId("cancel").onclick = cancel;
byId("retry").onclick = () => retry();
byId("new").onclick = () => {
  hideNotice();
  clearEvents();
  conversation.startNew();
  show("chat");
  byId("text").focus();
};
byId("token").onchange = () => {
  // A message that was refused is sent again only when its writer says so.
  if (retry === send) hideNotice();
  else retry?.();
  loadCard();
  refreshTasks();
};
byId("token").onkeydown = ({ key }) => key === "Enter" && setTimeout(() => byId("text").focus());
// Only in the message field, since elsewhere the key closes lists and dialogs.
byId("text").addEventListener("keydown", ({ key, isComposing }) => {
  if (key === "Escape" && !isComposing && conversation.isBusy && conversation.taskId) cancel();
});
watchViews(refreshTasks);
start();
