package output

import (
	"fmt"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// Written describes a batch that has changed one key. The preview is that of the same changes, from just before.
func Written(verb, dimension string, key []*scdv1.Value, answer *scdv1.UpsertResponse, preview *scdv1.Preview) string {
	var text string
	switch {
	case answer.GetSuppressed() > 0:
		return fmt.Sprintf("suppressed: the key %s was erased, and the change is not dated after that\n", Key(key))
	case answer.GetScheduled() > 0:
		text = "scheduled: the current row of " + Key(key) + " stays as it is until the change's time\n"
	case len(preview.GetKeys()) == 0:
		text = fmt.Sprintf("no version of %s changes; the change is kept, since a late one can make it matter\n", Key(key))
	default:
		text = verb + " " + Key(key) + "\n"
	}

	return text + TakeBack(dimension, "--batch", answer.GetBatch())
}

// TakeBack returns the line with the command that reverts a --batch or a --tag.
func TakeBack(dimension, flag, value string) string {
	return "to take it back: " + ShellWords("scd", "revert", dimension, flag, value) + "\n"
}

// Preview lists the versions that a batch would replace, and those that it would put in their place.
func Preview(answer *scdv1.UpsertResponse) (text string) {
	list := func(title string, versions []*scdv1.Version) {
		if len(versions) == 0 {
			text += title + ": no version\n"
		} else {
			text += title + ":\n" + Versions(versions, answer.GetColumns()).String()
		}
	}
	for _, k := range answer.GetPreview().GetKeys() {
		list("before", k.GetBefore())
		list("after", k.GetAfter())
		if k.GetTruncated() {
			text += "more versions would change than are shown\n"
		}
	}
	if answer.GetScheduled() > 0 { // a column of type 0, 1 or 3 does not show it before its time
		text += "it would be scheduled\n"
	}
	if text == "" {
		return "no version would change\n"
	}
	return text + "nothing was written\n"
}

// Erased describes what an erasure did, or would do.
func Erased(answer *scdv1.EraseResponse, dryRun bool) string {
	verb, suppressed := "erased", "suppressed"
	if dryRun {
		verb, suppressed = "would erase", "would be suppressed"
	}
	text := fmt.Sprintf("%s %s with %s and %s", verb,
		Count(answer.GetErased(), "key"), Count(answer.GetChanges(), "change"), Count(answer.GetVersions(), "version"))
	if answer.GetNotFound() > 0 {
		text += fmt.Sprintf("; %s not found, and %s all the same", Count(answer.GetNotFound(), "key"), suppressed)
	}
	return text + "\n"
}
