package ptx

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// placeholder is what the compiler calls an input. It never learns the real names, so a cached
// answer serves the same text under any name.
func placeholder(input int) string { return "<input " + strconv.Itoa(input) + ">" }

// messages rewrites a compiler's logs as FILE:LINE: SEVERITY: text. There is a log for each input
// that was reached, then one for the link.
func messages(logs []string, inputs []string) []string {
	var names []string
	for i, input := range inputs {
		names = append(names, placeholder(i), input)
	}
	rename := strings.NewReplacer(names...)
	var lines, codes []string
	explained := false
	for i, log := range logs {
		place := strings.Join(inputs, ", ")
		if i < len(inputs) {
			place = inputs[i]
		}
		for line := range strings.Lines(log) {
			line = strings.TrimSpace(line)
			switch {
			case line == "", strings.HasSuffix(line, "aborted due to errors"):
			case strings.HasPrefix(line, "ERROR "): // nvJitLink's status, after the reason if there is one
				codes = append(codes, place+": error: "+rename.Replace(strings.TrimPrefix(line, "ERROR ")))
			default:
				number, text := splitMessage(line)
				explained = explained || !strings.HasPrefix(text, "warning: ") && !strings.HasPrefix(text, "info: ")
				lines = append(lines, place+number+": "+rename.Replace(text))
			}
		}
	}
	if !explained {
		return append(lines, codes...)
	}
	return lines
}

// splitMessage takes apart "ptxas application ptx input, line 5; error   : Not a name".
func splitMessage(line string) (number, text string) {
	if len(line) > 3 && line[0] == '@' && line[2] == '@' { // the linker's marks of severity, such as @E@
		line = line[3:]
	}
	line = strings.TrimPrefix(line, "ptxas ")
	if _, rest, ok := strings.Cut(line, ", line "); ok {
		if digits, rest, ok := strings.Cut(rest, "; "); ok && digits != "" && strings.Trim(digits, "0123456789") == "" {
			number, line = ":"+digits, rest
		}
	}
	if rest, continues := strings.CutPrefix(strings.TrimSpace(line), ". "); continues { // the second line of a note
		return number, "info: " + strings.TrimSpace(rest)
	}
	severity, rest, _ := strings.Cut(line, ":")
	switch severity = strings.TrimSpace(severity); severity {
	case "fatal":
		return number, "error: " + strings.TrimSpace(rest)
	case "error", "warning", "info":
		return number, severity + ": " + strings.TrimSpace(rest)
	}
	return number, line
}

// transcript cuts a linker's two logs, which only grow, into what each call added.
type transcript struct{ info, errors string }

func (t *transcript) step(call string, code int, info, errors string) string {
	newInfo, newErrors := strings.TrimPrefix(info, t.info), strings.TrimPrefix(errors, t.errors)
	t.info, t.errors = info, errors
	if code != 0 {
		newErrors = orCode(newErrors, call, code)
	}
	return newInfo + "\n" + newErrors + "\n"
}

// orCode keeps a failure from passing without a word.
func orCode(log, call string, code int) string {
	return cmp.Or(log, fmt.Sprintf("error: %s failed with code %d", call, code))
}
