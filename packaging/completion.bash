# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completion for bareverbs. Verbs, options and faults come from its own help, so none goes stale.

_bareverbs_cards() {
	"$1" list | sed -n 's/^\([0-9a-f]*:[0-9a-f:.]*\) .*/\1/p'
}

# What may follow: PROGRAM VERB PREVIOUS_WORD CURRENT_WORD
_bareverbs_choices() {
	case $3 in
	--link) echo ib roce ;;
	--device) echo model && _bareverbs_cards "$1" ;;
	--netdev | --tap) ls /sys/class/net ;;
	--fault) "$1" run --fault help | sed -n 's/^  \([a-z][a-z0-9-]*\).*/\1/p' ;;
	--pcap | --stats | --socket | --fabric | --address | --neighbor | --cmd-timeout-ms) ;;
	--gateway | --mac | --mtu | --vlan | --tos | --link-wait-ms) ;;
	*)
		if [[ $4 != -* && $2 =~ ^(doctor|bind|unbind)$ ]]; then
			_bareverbs_cards "$1"
		else
			"$1" "$2" --help | sed -n 's/^  \(--[a-z-]*\).*/\1/p'
		fi
		;;
	esac
}

_bareverbs() {
	local at=$COMP_CWORD word=${COMP_WORDS[COMP_CWORD]} previous choices

	# Bash makes a word of each : and =, as in --device=0000:3b:00.0.
	while ((at > 1)) && [[ ${COMP_WORDS[at]} == : || ${COMP_WORDS[at - 1]} == : ]]; do
		word=${COMP_WORDS[--at]}$word
	done
	if [[ $word == = ]]; then
		word=
	elif [[ ${COMP_WORDS[at - 1]} == = ]]; then
		((at--))
	fi
	previous=${COMP_WORDS[at - 1]}

	if ((COMP_CWORD == 1)); then
		choices=$("$1" --help | sed -n '/^Verbs:/,/^$/s/^  \([a-z]*\) .*/\1/p')
	elif [[ $previous == -- ]]; then
		choices=$(compgen -c -- "$word")
	elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *" -- "* ]]; then
		choices=$(_bareverbs_choices "$1" "${COMP_WORDS[1]}" "$previous" "$word" 2>/dev/null)
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")

	# It replaces only what follows the last colon.
	if [[ $word == *:* ]]; then
		COMPREPLY=("${COMPREPLY[@]#"${word%:*}:"}")
	fi
}

complete -o default -F _bareverbs bareverbs
