#compdef accel acceld
# Completion for zsh. The commands and flags come from --help.

local program=${~words[1]} line
local -a asked specs match mbegin mend

if [[ $service == accel ]]; then
    if (( CURRENT == 2 )) && [[ $PREFIX != -* ]] || [[ $words[2] == help ]]; then
        specs=(${(f)"$($program --help 2>/dev/null |
            sed -nE '/^Commands:/,/^$/s/^  ([a-z-]+) +/\1:/p')"})
        _describe command specs
        return
    elif (( CURRENT > 2 )); then
        asked=(help $words[2])
        shift words
        (( CURRENT-- ))
    fi
fi

for line in ${(f)"$($program $asked --help 2>/dev/null)"}; do
    [[ $line =~ '^  ((-.),|   ) (--[a-z0-9-]+)( ([A-Z=:]+))? +(.*)' ]] || continue
    local about="[${match[6]//(#m)[\[\]\\]/\\$MATCH}]" value=${match[5]:+":${match[5]//:/\\:}: "}
    [[ $match[5] != FILE ]] || value=:FILE:_files
    specs+=("*$match[3]$about$value" ${match[2]:+"$match[2]$about$value"})
done

if [[ $asked[2] == run ]]; then
    _arguments -S $specs '(-):program:_command_names -e' '*::argument:_normal'
else
    _arguments -S $specs '*:path:_files'
fi
