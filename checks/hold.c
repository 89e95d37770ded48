// Holds a file open as an importer or virus scanner does, without letting others delete it, until its input ends.
#include <stdio.h>

int main(int count, char **arguments) {
    if (count != 2 || !fopen(arguments[1], "rb")) return 1;
    puts("held");
    fflush(stdout);
    getchar();
}
