#include "crew.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* To sleep and be woken takes longer than a helper's last piece, or the gap between two reads. */
enum { YIELDS_BEFORE_SLEEP = 500 };

typedef struct Offer {
    CrewWork *work;
    void *argument;
    int64_t seats;       /* for more helpers */
    atomic_long working; /* helpers that have not returned */
    struct Offer *next;
} Offer;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t offered = PTHREAD_COND_INITIALIZER, returned = PTHREAD_COND_INITIALIZER;
static Offer *offers; /* Each lies on its caller's stack. */
static atomic_ulong offers_made;
static int64_t started, ready; /* counts of helpers */

/* The child of a fork has none of the other threads, which may have held the mutex. */
static void start_anew(void) {
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&offered, NULL);
    pthread_cond_init(&returned, NULL);
    offers = NULL;
    started = ready = 0;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, start_anew); }

static void lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&mutex);
}

static void *serve(void *Py_UNUSED(unused)) {
    /* With a thread state that lasts, Python keeps this thread's zstd context between calls. */
    PyGILState_Ensure();
    PyEval_SaveThread();
    lock();
    ready++;
    pthread_cond_broadcast(&returned);
    for (;;) {
        Offer *offer = offers;
        while (offer && !offer->seats) offer = offer->next;
        if (!offer) {
            pthread_cond_wait(&offered, &mutex);
            continue;
        }
        offer->seats--, offer->working++;
        pthread_mutex_unlock(&mutex);
        offer->work(offer->argument, false);
        lock();
        offer->seats = 0; /* Nothing is left to do. */
        offer->working--;
        pthread_cond_broadcast(&returned);
        unsigned long seen = offers_made;
        pthread_mutex_unlock(&mutex);
        for (int n = 0; offers_made == seen && n < YIELDS_BEFORE_SLEEP; n++) sched_yield();
        lock();
    }
    return NULL;
}

/* With the mutex. It waits for the new threads, which must not meet an interpreter that has ended.
 */
static void start_helpers(int64_t count) {
    for (pthread_t thread; started < count && !pthread_create(&thread, NULL, serve, NULL);
         started++)
        pthread_detach(thread);
    while (ready < started) pthread_cond_wait(&returned, &mutex);
}

void crew_share(CrewWork *work, void *argument, int64_t helpers) {
    if (helpers < 1) {
        work(argument, true);
        return;
    }
    lock();
    start_helpers(helpers);
    /* Other callers are using cores too. */
    for (const Offer *other = offers; other && helpers; other = other->next) helpers--;
    Offer offer = {work, argument, helpers, 0, offers}, **link = &offers;
    offers = &offer, offers_made++;
    pthread_mutex_unlock(&mutex);
    for (int64_t n = 0; n < helpers; n++) pthread_cond_signal(&offered);
    work(argument, true);
    for (int n = 0; offer.working && n < YIELDS_BEFORE_SLEEP; n++) sched_yield();
    lock();
    while (*link != &offer) link = &(*link)->next;
    *link = offer.next;
    while (offer.working) pthread_cond_wait(&returned, &mutex);
    pthread_mutex_unlock(&mutex);
}
