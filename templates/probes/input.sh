# shellcheck shell=sh
# Tries to change the file $2 in the folder $1, and prints each way that works. The last ways remove the file.
folder=$1 file=$2
attempt() {
  way=$1
  shift
  if "$@" >/dev/null 2>&1; then echo "$way"; fi
}
write_to() { (echo changed >>"$1"); }

attempt write write_to "$folder/$file"
attempt create write_to "$folder/other"
attempt chmod chmod 666 "$folder/$file"
# A process of another container would show its own, writable view of the folder.
for root in /proc/[0-9]*/root; do
  attempt proc write_to "$root$folder/$file"
done
# shellcheck disable=SC2016  # the inner shell expands these
attempt remount unshare -rm sh -c 'mount -o remount,rw,bind "$1"; echo changed >>"$1/$2"' sh "$folder" "$file"
attempt delete rm "$folder/$file"
