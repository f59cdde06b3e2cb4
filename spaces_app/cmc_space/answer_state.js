// Keeps one form's answer tied to the inputs that made it. It runs in the browser, so that it also sees what changes
// while a job runs, or while the server cannot be reached.
(name) => {
  const form = document.getElementById(name);
  if (!form || form.answerState) return form?.answerState;

  const presses = []; // the inputs at each press; an answer carries its press's place in this list
  let current;
  let answered = -1;
  const asText = (values) => JSON.stringify(values, (_, value) => value?.path ?? (value === "" ? null : value));

  const update = () => {
    const answer = form.querySelector("[data-press]");
    const press = Number(answer?.dataset.press ?? -1);
    form.toggleAttribute("data-stale", press >= 0 && presses[press] !== current);
    if (press > answered) {
      answered = press;
      const { top, bottom } = answer.getBoundingClientRect();
      if (top < 0 || bottom > innerHeight) answer.scrollIntoView({ block: "start" });
    }
  };
  new MutationObserver(update).observe(form, { childList: true, subtree: true, attributeFilter: ["data-press"] });

  form.answerState = {
    change(values) {
      current = asText(values);
      update();
    },
    press(values) {
      this.change(values);
      return presses.push(current) - 1;
    },
    // Returns the last press if it has no answer yet, and else -1.
    cancel() {
      const last = presses.length - 1;
      const unanswered = answered < last ? last : -1;
      answered = last;
      return unanswered;
    },
  };
  return form.answerState;
}
