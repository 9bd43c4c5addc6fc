#include "machine.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>

/* A trial gets few variables, so the machine is found by where the driver was loaded from. */
static const char *machine_folder(void) {
  static __thread char folder[PATH_MAX];
  if (!*folder) {
    struct link_map *driver;
    dlinfo(dlopen("libcuda.so.1", RTLD_LAZY), RTLD_DI_LINKMAP, &driver);
    char *path = strdup(driver->l_name);
    snprintf(folder, sizeof folder, "%s/machine", dirname(path));
    free(path);
  }
  return folder;
}

static const char *read_text(const char *path) {
  static __thread char text[512];
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = file < 0 ? 0 : read(file, text, sizeof text - 1);
  if (file >= 0) close(file);
  text[length > 0 ? length : 0] = 0;
  return text;
}

const char *setting(const char *name, ...) {
  char path[PATH_MAX];
  int length = snprintf(path, sizeof path, "%s/", machine_folder());
  va_list parts;
  va_start(parts, name);
  vsnprintf(path + length, sizeof path - length, name, parts);
  va_end(parts);
  return read_text(path);
}

int card_with_uuid(const char *start) {
  for (int card = 0; *start && card < MOST_CARDS; card++)
    if (!strncmp(setting("cards/%d/uuid", card), start, strlen(start))) return card;
  return -1;
}

static bool is_alive(int pid) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  const char *name_end = strrchr(read_text(path), ')');
  return name_end && name_end[2] != 'Z';
}

int list_users(int card, User *users, int most) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/cards/%d/users", machine_folder(), card);
  DIR *folder = opendir(path);
  int count = 0;
  for (struct dirent *entry; folder && count < most && (entry = readdir(folder));) {
    int pid = atoi(entry->d_name);
    if (pid && is_alive(pid)) {
      const char *text = setting("cards/%d/users/%d", card, pid);
      /* It is empty if the user has left since the folder was listed. */
      if (*text) users[count++] = (User){pid, atoll(text), strstr(text, "graphics") != NULL};
    } else if (pid) {
      unlinkat(dirfd(folder), entry->d_name, 0);
    }
  }
  if (folder) closedir(folder);
  return count;
}

size_t used_bytes(int card) {
  User users[64];
  size_t used = NUMBER("cards/%d/reserved_mib", card) * MIB;
  for (int i = list_users(card, users, 64); i--;) used += users[i].bytes;
  return used;
}

void declare_use(int card, size_t bytes) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/cards/%d/users/%d", machine_folder(), card, getpid());
  int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  dprintf(file, "%20zu", bytes); /* of one length, so that a reader never finds the file empty */
  close(file);
}

void *new_handle(void) {
  static uintptr_t last = 0x10000;
  return (void *)__atomic_add_fetch(&last, 64, __ATOMIC_RELAXED);
}
