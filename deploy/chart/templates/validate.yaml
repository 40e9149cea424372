{{- /* Helm renders templates in reverse order of name, so these messages come first. */ -}}
{{- include "tropopause.check" . -}}
