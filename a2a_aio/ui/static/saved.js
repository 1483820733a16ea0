// What this tab keeps through a reload: ids, and the text of direct replies, which have no task.

const KEY = `a2a-aio ${location.pathname}`;
const MAX_ENTRIES = 50;
const MAX_CONTEXTS = 20;

function load() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY));
  } catch {
    return null;
  }
}

// An entry is `{taskId}`, or `{sent, text}` for a direct reply. `contextIds` has the latest first.
export const saved = { contextId: null, entries: [], contextIds: [], ...load() };

export function save(changes) {
  Object.assign(saved, changes);
  saved.entries = saved.entries.slice(-MAX_ENTRIES);
  const contextIds = new Set([saved.contextId, ...saved.contextIds].filter(Boolean));
  saved.contextIds = [...contextIds].slice(0, MAX_CONTEXTS);
  try {
    sessionStorage.setItem(KEY, JSON.stringify(saved));
  } catch {
    // The storage is full or forbidden. The page still works, but a reload will lose its place.
  }
}
