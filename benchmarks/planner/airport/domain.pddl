;; Ground handling of aircraft between flights. Model-written.
(define (domain turnaround)
  (:requirements :strips :typing :negative-preconditions :equality)
  (:types aircraft place vehicle - object jet turboprop - aircraft stand - place tanker belt-loader tug - vehicle)
  (:constants depot - place)
  (:predicates
    (parked ?a - aircraft ?s - stand)
    (at ?v - vehicle ?p - place)
    (passengers-aboard ?a - aircraft)
    (boarded ?a - aircraft)
    (cleaned ?a - aircraft)
    (fuelled ?a - aircraft)
    (bags-loaded ?a - aircraft)
    (door-open ?a - aircraft)
    (pushed-back ?a - aircraft)
    (grounded ?a - aircraft)
    (out-of-service ?v - vehicle))

  (:action drive
    :parameters (?v - vehicle ?from ?to - place)
    :precondition (and (at ?v ?from) (not (= ?from ?to)) (not (out-of-service ?v)))
    :effect (and (at ?v ?to) (not (at ?v ?from))))

  (:action open-door
    :parameters (?a - aircraft)
    :precondition (and (not (door-open ?a)) (not (pushed-back ?a)))
    :effect (and (door-open ?a)))

  (:action close-door
    :parameters (?a - aircraft)
    :precondition (and (door-open ?a))
    :effect (and (not (door-open ?a))))

  (:action deplane
    :parameters (?a - aircraft)
    :precondition (and (door-open ?a) (passengers-aboard ?a) (not (boarded ?a)))
    :effect (and (not (passengers-aboard ?a))))

  (:action clean
    :parameters (?a - aircraft)
    :precondition (and (door-open ?a) (not (passengers-aboard ?a)) (not (cleaned ?a)))
    :effect (and (cleaned ?a)))

  (:action refuel
    :parameters (?a - aircraft ?t - tanker ?s - stand)
    :precondition (and (parked ?a ?s) (at ?t ?s) (not (passengers-aboard ?a)) (not (fuelled ?a)))
    :effect (and (fuelled ?a)))

  (:action load-bags
    :parameters (?a - aircraft ?l - belt-loader ?s - stand)
    :precondition (and (parked ?a ?s) (at ?l ?s) (not (bags-loaded ?a)))
    :effect (and (bags-loaded ?a)))

  (:action board
    :parameters (?a - aircraft)
    :precondition (and (door-open ?a) (cleaned ?a) (fuelled ?a) (not (passengers-aboard ?a))
                       (not (grounded ?a)))
    :effect (and (boarded ?a) (passengers-aboard ?a)))

  (:action push-back
    :parameters (?a - aircraft ?t - tug ?s - stand)
    :precondition (and (parked ?a ?s) (at ?t ?s) (boarded ?a) (bags-loaded ?a) (not (door-open ?a)))
    :effect (and (pushed-back ?a) (not (parked ?a ?s)))))
