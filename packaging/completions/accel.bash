# shellcheck shell=bash
# Completion of accel and acceld for bash. The commands and flags come from their --help.

_accel() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local asked=("${COMP_WORDS[0]/#\~/$HOME}") command='' help words i
    if [[ $1 != *acceld ]]; then
        if ((COMP_CWORD > 1)); then
            command=${COMP_WORDS[1]}
        fi
        [[ $command == @(|help) ]] || asked+=(help "$command")
    fi
    help=$("${asked[@]}" --help 2>/dev/null) || return

    # What follows belongs to the program that is run.
    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ $command == run && ${COMP_WORDS[i]} == -- ]]; then
            if declare -F _command_offset >/dev/null; then
                _command_offset $((i + 1))
            elif ((i + 1 == COMP_CWORD)); then
                mapfile -t COMPREPLY < <(compgen -c -- "$word")
            fi
            return
        fi
    done

    if [[ $word == -* && $previous != help ]]; then
        words=$(sed -nE 's/^  (-.,|   ) (--[a-z0-9-]+).*/\2/p' <<<"$help")
    else
        words=$(sed -nE '/^Commands:/,/^$/s/^  ([a-z-]+) .*/\1/p' <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _accel accel acceld
